"""Adapters for upload pipelines. Each is a thin layer over `gate.Gate`, with its own extra."""
