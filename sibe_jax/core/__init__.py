"""The research code: arrays in, arrays out, and no workdir."""
