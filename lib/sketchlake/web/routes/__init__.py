"""The JSON API, a module for each product. docs/guides/web.md lists it, and /api/openapi.json describes it."""
