"""The detection library: flows in, scored flows and incidents out."""

import os

# OpenMP threads spin while they wait, which makes LightGBM and t-SNE many times slower whenever another job, a sensor
# or a page needs a core.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
