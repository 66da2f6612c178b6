"""Reads and writes image files.

An input passes through `probe`, `readers` and `normalize` once each, which `decode` runs in turn.
`sizes` and `output` fit it to each output, and `verified_encode` encodes and measures the result.
"""
