"""This package has the data that flows through a run: logged values, results, their table, and the summary."""
