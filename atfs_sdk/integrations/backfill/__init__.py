"""Protecting what is already in a bucket or directory, on one machine or a Ray cluster."""
