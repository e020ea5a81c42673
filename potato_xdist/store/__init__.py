"""This package keeps what outlives a run: records, baseline files and the history.

Records go in a folder or an SQLite file that Potato's server can open. docs/formats.md describes what is written.
"""
