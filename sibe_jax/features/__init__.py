"""The seven discourse features."""
