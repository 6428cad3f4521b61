"""Text to token ids: loading tokenizers, the reference engine and the fast path."""
