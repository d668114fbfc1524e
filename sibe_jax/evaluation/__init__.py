"""Scores, probes, baselines and ablations."""
