"""Programs that are measured, each in a fresh process.

A job takes its arguments from the command line and prints one JSON object. A peer's job runs in the
peers' environment, so it imports nothing from tokenloom or from outside this package.
"""
