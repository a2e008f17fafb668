"""Places in geohash order, and what is near a trip's stops."""
