"""Seals: the keyed hashes by which an adapter recognizes a file as protected."""
