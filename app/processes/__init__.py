"""What every Flowglass process may need: logging, child processes, periodic work and a quick start."""

import atexit
import gc


def reduce_garbage_collection() -> None:
    """Most objects come from imports and never become garbage, so scanning them only delays the start and the end."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
