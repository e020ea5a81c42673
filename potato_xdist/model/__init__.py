"""The data that flows through a run: a logged value, a result, and the table of them all."""
