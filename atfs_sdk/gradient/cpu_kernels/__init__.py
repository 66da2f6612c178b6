"""Faster CPU implementations of the layers of a frozen encoder."""
