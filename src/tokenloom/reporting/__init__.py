"""Looking at data before training on it: checks, statistics, the report and traces."""
