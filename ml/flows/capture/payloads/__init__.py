"""Events from packets: `selection` picks the payloads that matter, and `extractor` passes them to the parsers."""
