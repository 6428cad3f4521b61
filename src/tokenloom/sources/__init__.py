"""Files to records: finding the files, opening containers, and reading each format."""
