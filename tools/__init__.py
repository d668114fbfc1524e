"""Comparisons with PyTorch, and other programs that are no part of the package."""
