"""This package declares the options, and reads their values. Every pytest run imports it, so it stays light."""
