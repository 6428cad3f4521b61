"""Opening and writing token formats. A format is one module and one line in `table.FORMATS`."""
