"""SiBeGNN, its losses and its training."""
