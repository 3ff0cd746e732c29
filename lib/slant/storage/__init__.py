"""Files: reading a user's tables, writing results, and the cache."""
