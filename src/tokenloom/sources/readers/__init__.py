"""One module for each record format. `sources.formats` has the table of them."""
