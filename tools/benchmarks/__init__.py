"""The parts of tools/benchmark.py. Each contender runs in a process of its own."""
