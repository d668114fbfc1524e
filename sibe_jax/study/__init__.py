"""A study: its settings, its models, and which of a workdir's results are its own."""
