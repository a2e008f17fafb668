"""The routes under /api/page, which only the page uses. Their shapes change with it."""
