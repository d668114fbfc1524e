"""The pipeline in PyTorch. It shares no model, graph or loss code with sibe_jax."""

import torch

# PyTorch Geometric 2.8 scripts two pooling classes as it is imported, and PyTorch 2.16 has dropped `script`.
vars(torch.jit).setdefault("script", lambda unscripted: unscripted)
