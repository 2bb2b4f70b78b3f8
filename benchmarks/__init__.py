"""Speed and agreement, measured beside Arm's tools."""

import os

# Figures are for one thread each, and numpy's BLAS reads this on import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
