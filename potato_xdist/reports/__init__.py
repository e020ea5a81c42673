"""An experiment in, text out. Reports compute nothing."""
