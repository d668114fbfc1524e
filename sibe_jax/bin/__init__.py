"""Commands: flags in, one library call."""
