"""Which merchant records are one shop: clean, parse, recall, score and resolve."""
