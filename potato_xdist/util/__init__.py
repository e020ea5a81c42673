"""This package has small tools that the other packages share."""
