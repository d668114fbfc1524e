"""Times the stages in fresh processes, for `sibe check` and tools/benchmark.py."""
