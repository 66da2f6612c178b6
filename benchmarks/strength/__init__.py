"""Strength and visibility, on real models. Run `python -m benchmarks.strength --help`."""
