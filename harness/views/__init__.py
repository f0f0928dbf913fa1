"""Reports and worked cases, for a terminal, a page and a CI server."""
