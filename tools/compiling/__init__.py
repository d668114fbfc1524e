"""The parts of compile_for.py."""
