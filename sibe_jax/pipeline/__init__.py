"""The stages in order, each cached in the workdir."""
