"""This package works in each process that collects and runs tests: an xdist worker, or a serial run's controller."""
