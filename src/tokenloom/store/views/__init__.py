"""Views: some of a dataset's documents, in their order, without a copy of any token.

`choosing.py` makes a `Selection`, `storage.py` reads through one, and `saving.py` stores it.
"""
