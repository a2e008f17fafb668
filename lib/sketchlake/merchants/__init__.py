"""Finds the merchant records that describe the same shop. The steps are clean, parse, recall, score and resolve."""
