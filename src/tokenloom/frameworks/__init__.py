"""Adapters for PyTorch, transformers, JAX and TensorFlow. Each imports its framework.

An adapter uses only a loader's public methods and its `Feed`, from `feed_of(loader)`.
"""
