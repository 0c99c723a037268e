"""Detectors read flows and emit findings. `contract` defines both, and `registry` lists the detectors."""
