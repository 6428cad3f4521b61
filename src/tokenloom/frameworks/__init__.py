"""Adapters for PyTorch, transformers, JAX and TensorFlow. Each imports its framework."""
