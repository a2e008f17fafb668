"""Splits names, addresses and phone numbers into their parts, with pure functions over Arrow and NumPy.

Cleaned text is an array of *symbols*. A symbol is a letter, an ideograph (a character of Chinese, Japanese or Korean),
a whole number, or a *mark* (a space, a bracket or a separator). See `text/symbols.py`.
"""
