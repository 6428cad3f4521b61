"""Curation: statistics, filters, duplicates and contamination, over tokens that are built."""
