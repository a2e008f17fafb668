"""The routes under /api/page. Only the page uses them, so they can change together with it."""
