"""The parts of tools/compare_torch.py."""
