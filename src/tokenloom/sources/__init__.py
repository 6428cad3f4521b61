"""Files to documents: finding them, opening containers, and one module per record format."""
