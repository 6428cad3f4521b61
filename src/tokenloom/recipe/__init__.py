"""Recipes: one TOML file that leads from raw text to batches.

`file` reads it, `running` makes its datasets, `lock` records their versions, and `loading` opens
those. A training job imports nothing that builds or curates.
"""
