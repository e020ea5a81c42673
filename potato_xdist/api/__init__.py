"""What a test or a notebook calls. The package itself exports the public names."""
