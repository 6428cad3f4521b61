"""Plan, run and commit: joins sources, cleaning, tokenization and the store."""
