"""Each process that collects and runs tests: an xdist worker, or in a serial run the controller itself."""
