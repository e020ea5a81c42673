"""This package turns a run's results into its verdict. Nothing here reads or writes a file. Start at `judge.py`."""
