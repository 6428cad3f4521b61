"""Turn conversations into token ids, each with its weight in the loss."""
