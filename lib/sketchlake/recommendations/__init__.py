"""Each item's top items."""
