"""This package has what a test or a notebook calls. `potato_xdist` itself exports the public names."""
