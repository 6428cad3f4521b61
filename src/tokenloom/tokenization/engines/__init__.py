"""Engines turn text into ids. All give the ids of `tokenizers`; they differ in speed."""
