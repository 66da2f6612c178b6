"""Carrying weights, photos and wheels to a GPU machine that has no network.

    python -m benchmarks.offline pack --include PHOTOS MODELS     # writes .gpu/pack.tar.gz.NN
    python -m benchmarks.offline run python -m benchmarks.gpu     # on the GPU machine

`run` unpacks the archives once, if there are any, and runs a command with them. Each included path
appears under .gpu/unpacked/. The autoencoders' weights travel as int8, with a scale per channel.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors.numpy import load_file, save_file

ARCHIVE_DIRECTORY = Path(__file__).parents[1] / ".gpu"
UNPACKED = ARCHIVE_DIRECTORY / "unpacked"
_ARCHIVE_NAME, _WEIGHTS_NAME = "pack.tar.gz", "diffusion_pytorch_model.safetensors"
# What the SDK, the service and the benchmarks need beyond a CUDA image's torch stack.
_PACKAGES = """annotated-types anyio cachetools defusedxml diffusers fastapi importlib-metadata loky
opentelemetry-api pi-heif pillow platformdirs pydantic pydantic-core python-multipart
imagehash pytorch-msssim simplejpeg starlette typing-extensions typing-inspection uvicorn"""


def quantize_weights(weights):
    """Matrices and kernels as int8. Each gets a tensor NAME.scale, with one value per output."""
    quantized = dict(weights)
    for name, weight in weights.items():
        if weight.ndim > 1 and weight.size > 2**15:
            scale = abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True).clip(1e-12) / 127
            quantized |= {name: (weight / scale).round().astype("int8"), f"{name}.scale": scale}
    return quantized


def dequantize_weights(quantized):
    names = (name for name in quantized if not name.endswith(".scale"))
    return {name: quantized[name] * quantized.get(f"{name}.scale", 1) for name in names}


def pack_archives(args):
    from huggingface_hub import hf_hub_download

    from atfs_sdk.extractors import NAMED

    with TemporaryDirectory() as staging, io.BytesIO() as stream:
        for model in (NAMED[name] for name in args.extractors):  # in the hub cache's layout
            repository = f"models--{model.source.replace('/', '--')}"
            snapshot = Path(staging, "hub", repository, "snapshots", model.revision)
            snapshot.mkdir(parents=True)
            config, weights = (
                hf_hub_download(model.source, name, revision=model.revision)
                for name in ("config.json", _WEIGHTS_NAME)
            )
            shutil.copy(config, snapshot)
            save_file(quantize_weights(load_file(weights)), snapshot / _WEIGHTS_NAME)
        platforms = (f"--platform=manylinux_2_{minor}_x86_64" for minor in (17, 27, 28))
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", *platforms]
        download += ["--only-binary=:all:", f"--python-version={args.python}"]
        requirements = [f"{name}=={version(name)}" for name in _PACKAGES.split()]
        subprocess.run([*download, "-d", Path(staging, "wheels"), *requirements], check=True)
        with tarfile.open(
            fileobj=stream, mode="w:gz", compresslevel=1, dereference=True
        ) as archive:
            for path in (*Path(staging).iterdir(), *args.include):
                archive.add(path, path.name)
        shutil.rmtree(ARCHIVE_DIRECTORY, ignore_errors=True)
        ARCHIVE_DIRECTORY.mkdir()
        stream.seek(0)
        for index, part in enumerate(iter(lambda: stream.read(args.megabytes * 10**6), b"")):
            (path := ARCHIVE_DIRECTORY / f"{_ARCHIVE_NAME}.{index:02}").write_bytes(part)
            print(f"{path}: {len(part) / 1e6:.1f} MB")


def unpack_archives(parts):
    with TemporaryDirectory(dir=ARCHIVE_DIRECTORY) as temporary_directory:
        staging = Path(temporary_directory, "unpacked")
        stream = io.BytesIO(b"".join(part.read_bytes() for part in parts))
        with tarfile.open(fileobj=stream) as archive:
            archive.extractall(staging, filter="data")
        for path in staging.glob(f"hub/**/{_WEIGHTS_NAME}"):
            save_file(dequantize_weights(load_file(path)), path)
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps"]
        install += ["--no-compile", "--target", staging / "site", *staging.glob("wheels/*.whl")]
        subprocess.run(install, check=True)
        staging.rename(UNPACKED)


def run_command(args):
    environment = dict(os.environ)
    if parts := sorted(ARCHIVE_DIRECTORY.glob(f"{_ARCHIVE_NAME}.*")):
        if not UNPACKED.exists():
            unpack_archives(parts)
        paths = os.pathsep.join(map(str, (ARCHIVE_DIRECTORY.parent, UNPACKED / "site")))
        hub = {"HF_HUB_CACHE": str(UNPACKED / "hub"), "HF_HUB_OFFLINE": "1"}
        environment |= {"PYTHONPATH": paths, **hub}
    sys.exit(subprocess.run(args.command, env=environment).returncode)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    pack, run = commands.add_parser("pack"), commands.add_parser("run")
    pack.add_argument("--extractors", nargs="+", choices=["sd", "sdxl"], default=["sd", "sdxl"])
    pack.add_argument("--include", nargs="+", type=Path, default=[], help="files or directories")
    pack.add_argument("--python", default="3.12", help="the GPU machine's version")
    pack.add_argument("--megabytes", type=int, default=46, help="the largest archive's size")
    pack.set_defaults(handle=pack_archives)
    run.add_argument("command", nargs=argparse.REMAINDER)
    run.set_defaults(handle=run_command)
    args = parser.parse_args()
    args.handle(args)


if __name__ == "__main__":
    main()
