"""Precision, process set-up, progress and the workdir."""
