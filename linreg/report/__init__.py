"""Results as people read them: HTML pages and tables."""
