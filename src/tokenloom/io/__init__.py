"""Local and remote bytes: safe writes, URLs, retries, listings, pages and their cache."""
