"""Live sensors, and the settings of the behaviour detectors."""
