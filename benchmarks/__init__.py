"""Benchmarks of speed, memory and strength. Run each with `python -m benchmarks.NAME`."""
