"""The pipeline in PyTorch. It shares no model, graph or loss code with sibe_jax."""
