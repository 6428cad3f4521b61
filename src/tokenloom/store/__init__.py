"""The dataset format: manifest, shards, checked reads and the local cache."""
