"""Runs the `atfs` command for `python -m atfs_sdk`."""

from atfs_sdk.cli import main

main(prog_name="atfs")
