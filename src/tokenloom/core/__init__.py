"""What every other package may use: errors, options, hashes, arrays and the block of records."""
