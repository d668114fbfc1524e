"""Sweeps, baselines and the leaderboard's models."""
