"""This package does statistics on plain numbers and class names. It knows nothing of runs."""
