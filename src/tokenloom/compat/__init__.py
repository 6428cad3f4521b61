"""Stand-ins for the data code of other projects, with their names and arguments."""
