"""Fuzzers for the file parsers."""
