"""Transformer encoders in Flax NNX, with Hugging Face weights in and out."""
