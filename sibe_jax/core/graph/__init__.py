"""The signed belief graph: dense tiles or fixed fan-out."""
