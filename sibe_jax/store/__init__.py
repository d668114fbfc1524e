"""The workdir, its locks and checkpoints, and buckets."""
