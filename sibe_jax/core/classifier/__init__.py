"""Fine-tuning and applying the belief classifier."""
