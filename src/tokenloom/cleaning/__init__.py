"""A document to zero or more documents: the cleaning steps, and running them in order."""
