"""Fuzz one of the parsers that read a file's structure. Needs the `fuzz` extra.

    python -m fuzz.parsers jpeg CORPUS_DIRECTORY -max_total_time=600

The directory is seeded with small files, and you may add your own. A finding is any exception but a
refusal or a sign of damage, an input that takes over 10 seconds, or over 2 GB of memory. libFuzzer
writes it to the working directory: fix the parser, and add the case to tests/photos.
"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["atfs_sdk.photos"]):
    from fuzz.targets import TARGETS, make_seeds, run_target


def main() -> None:
    program, name, directory, *options = sys.argv
    if name not in TARGETS:
        sys.exit(f"Choose one of {', '.join(TARGETS)}.")
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(make_seeds(name)):
        Path(directory, f"seed-{index}").write_bytes(seed)
    limits = ["-timeout=10", "-rss_limit_mb=2048", "-max_len=8192", "-print_final_stats=1"]
    atheris.Setup([program, directory, *limits, *options], lambda data: run_target(name, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
