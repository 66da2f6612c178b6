"""Build the handler as a zip for Lambda's Python runtime, with a SAM template that deploys it.

It needs no Docker: pip fetches the wheels for Lambda's system.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RECIPE_DIRECTORY = Path(__file__).resolve().parent
MAX_UNPACKED_BYTES = 262_144_000  # Lambda's 250 MB, unpacked
# The Python 3.14 runtime is Amazon Linux 2023, with glibc 2.34.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 35))]


def create_zip_template(python: str) -> str:
    """template.yaml, with the zip in place of the image."""
    properties = (
        "    Properties:\n"
        "      CodeUri: atfs-lambda.zip\n"
        f"      Runtime: python{python}\n"
        "      Handler: atfs_sdk.integrations.s3.lambda_handler\n"
    )
    image = re.compile(r"    Metadata:\n.*?PackageType: Image\n", re.DOTALL)
    return image.sub(properties, (RECIPE_DIRECTORY / "template.yaml").read_text())


def install_package(directory: Path, python: str) -> None:
    # Lambda cannot write bytecode, so it starts sooner with ours. Only the same Python can make it.
    compiles = python == f"{sys.version_info.major}.{sys.version_info.minor}"
    command = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={directory}"]
    command += [f"--platform={platform}" for platform in PLATFORMS]
    command += [f"--python-version={python}", "--only-binary=:all:", "--no-compile"]
    subprocess.run([*command, f"{RECIPE_DIRECTORY.parents[1]}[s3]"], check=True)
    shutil.rmtree(directory / "bin", ignore_errors=True)
    if compiles:
        # A zip rounds the files' times, so the bytecode must not depend on them.
        options = ["-qq", "--invalidation-mode=unchecked-hash"]
        subprocess.run([sys.executable, "-m", "compileall", *options, directory], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.14", help="The Python version of Lambda's runtime.")
    parser.add_argument("--output", type=Path, default=Path("dist/lambda"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "package")
        install_package(directory, arguments.python)
        paths = list(directory.rglob("*"))
        unpacked = sum(path.stat().st_size for path in paths if path.is_file())
        if unpacked > MAX_UNPACKED_BYTES:
            sys.exit(
                f"{unpacked:,} bytes exceed the limit of {MAX_UNPACKED_BYTES:,}. Use the image."
            )
        for path in paths:  # Lambda runs it as another user.
            path.chmod(0o755 if path.is_dir() else 0o644)
        archive = Path(shutil.make_archive(str(arguments.output / "atfs-lambda"), "zip", directory))
    (arguments.output / "template.yaml").write_text(create_zip_template(arguments.python))
    packed = archive.stat().st_size
    print(f"{archive}: {packed / 2**20:.0f} MB, and {unpacked / 2**20:.0f} of 250 MB unpacked.")


if __name__ == "__main__":
    main()
