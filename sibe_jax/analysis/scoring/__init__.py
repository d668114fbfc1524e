"""Scores of partitions, keywords and embedding spaces."""
