"""Decoding: from the bytes of a capture to frames, and from frames to packet records."""
