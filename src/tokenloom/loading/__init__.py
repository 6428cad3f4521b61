"""Datasets to batches: mixing, ordering, packing and the resumable `Loader`."""
