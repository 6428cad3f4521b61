"""Executors run a build's units: on this machine's cores, or on a Ray cluster."""
