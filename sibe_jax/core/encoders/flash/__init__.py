"""Flash attention over packed texts, with dropout, in Pallas.

`kernels.py` has the arithmetic. `gpu.py` and `tpu.py` each bring it its blocks, and take away its results.
"""

# Every device's block of tokens divides this.
ROW_STEP = 256
# A TPU keeps one head of a whole row in its fast memory.
WIDEST_ROW = 8192
