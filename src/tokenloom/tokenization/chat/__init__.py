"""Conversations to ids, each with the weight that it has as a target."""
