"""Experiment records, in a folder or an SQLite file that Potato's server can open."""
