"""What every other package may use: errors, hashes, documents and safe file writes."""
