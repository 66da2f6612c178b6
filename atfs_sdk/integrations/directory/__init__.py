"""Protecting files into an output directory, for `atfs protect` and `atfs backfill`."""
