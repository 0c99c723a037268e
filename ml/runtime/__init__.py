"""What the rest runs on: compiled kernels, SIMD, threads, atomic files and progress. Nothing here knows about flows."""

import time

IMPORTED_AT = time.time()
"""When this process began to import `ml`. The kernel cache does not trust a source file that changed later."""
