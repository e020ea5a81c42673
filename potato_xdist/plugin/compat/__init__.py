"""All that depends on another project's private names or behaviour: pytest, xdist and Potato."""
