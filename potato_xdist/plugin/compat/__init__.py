"""This package holds all that depends on the private names or behaviour of pytest, xdist and Potato."""
