"""One file for each stage: what it needs, its key, its files, its cost and its work."""
