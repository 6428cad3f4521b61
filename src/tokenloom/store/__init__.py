"""The dataset format: the manifest, shards, checked reads and the output folder's lock."""
