"""From a run's results to its verdict. Nothing here reads or writes a file."""
