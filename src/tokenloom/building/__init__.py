"""A build plans units, runs each through sources, cleaning and an output, and commits them."""
