"""The network that tells generated domain names from those that people chose."""
