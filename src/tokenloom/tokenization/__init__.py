"""Text to token ids: loading tokenizers, and the engines that run them."""
