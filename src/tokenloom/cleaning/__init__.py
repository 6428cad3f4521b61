"""Cleaning steps, each of which turns one document into zero or more."""
