"""Other tools' token formats, one module each: opening them, and converting to them."""
