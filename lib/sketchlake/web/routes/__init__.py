"""The public JSON API, with one module for each product. docs/reference/api.md lists the routes."""
