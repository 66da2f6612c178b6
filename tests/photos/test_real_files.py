"""Files as phones, cameras and editors write them, from test sets kept outside the project."""

import io
from itertools import groupby
from operator import itemgetter

import numpy as np
import pi_heif
import pytest
from PIL import Image, ImageCms, ImageOps, ImageSequence

from tests.photos.grain import GrainProtector
from tests.support import ROOT, compute_difference, decode_image, get_shared_path

NAMES = sorted(p.name for p in ROOT.parent.glob("shared/formats/*") if p.suffix != ".md") or [
    "absent"
]
OUTPUT_FORMATS = {"mpo": "JPEG", "heic": "JPEG", "heif": "PNG", "gif": "PNG"}


def decode_reference_frames(path):
    """Each frame as RGBA, by a route that shares no code with the package."""
    if path.suffix in (".heic", ".heif"):
        return [pi_heif.open_heif(path).to_pillow().convert("RGBA")]
    image = Image.open(path)
    if image.mode == "I;16":
        values = np.asarray(image)
        gray = Image.fromarray((values / 257).round().astype(np.uint8))
        gray.putalpha(Image.fromarray(values != image.info.get("transparency", -1)))
        return [gray.convert("RGBA")]
    if image.mode == "CMYK" and "icc_profile" in image.info:
        profiles = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB")
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        frames = [frame.convert("RGBA") for frame in ImageSequence.Iterator(image)]
        return (
            frames
            if image.format == "TIFF"
            else [next(run) for _, run in groupby(frames, Image.Image.tobytes)]
        )
    return [
        (image if "raw_profile" in path.name else ImageOps.exif_transpose(image)).convert("RGBA")
    ]


def apply_gamma(frame, gamma):
    """PngSuite's files are in linear light. Half a level of theirs is up to 15 on screen."""
    curve = [round(255 * (level / 255) ** (1 / 2.2 / gamma)) for level in range(256)]
    return frame.point(curve * 3 + list(range(256)))


def get_timeline(image):
    """How long each image is shown, however many frames repeat it."""
    frames = [
        (f.convert("RGBA").tobytes(), f.info.get("duration", 0))
        for f in ImageSequence.Iterator(image)
    ]
    return [sum(duration for _, duration in run) for _, run in groupby(frames, itemgetter(0))]


@pytest.mark.parametrize("name", NAMES)
def test_a_real_file_is_protected_correctly(name):
    path, prefix = get_shared_path("formats", name), name.partition("_")[0]
    result = GrainProtector().protect_file(path)
    output, before = decode_image(result.data), decode_reference_frames(path)
    assert output.format == result.format == OUTPUT_FORMATS.get(prefix, prefix.upper())

    gamma = Image.open(path).info.get("gamma") if prefix == "png" else None
    if gamma == 1:
        before = [apply_gamma(frame, gamma) for frame in before]
    exact = result.format not in ("JPEG", "AVIF") and (prefix != "webp" or "lossless" in name)
    exact &= not (gamma == 1 and name.endswith("16.png"))
    after = [frame.convert("RGBA") for frame in ImageSequence.Iterator(output)]
    for original, protected in zip(before, after, strict=True):
        assert original.getchannel("A").tobytes() == protected.getchannel("A").tobytes()
        is_visible = np.asarray(original)[..., 3] > 0
        difference = compute_difference(original, protected)[is_visible][:, :3]
        if "hdr_rec2020" in name:  # Read as if it were sRGB, HDR is flat.
            assert np.asarray(protected)[..., :3].std() > 1.5 * np.asarray(original)[..., :3].std()
        else:
            assert 1 < difference.mean() < 7
            assert not exact or difference.max() <= 6
    if len(before) > 1:
        assert get_timeline(output) == get_timeline(Image.open(path))

    source = pi_heif.open_heif(path) if prefix.startswith("hei") else Image.open(path)
    if source.mode in ("1", "L", "LA", "I;16"):
        assert output.mode in ("L", "LA")
    if source.mode != "CMYK" and (profile := source.info.get("icc_profile")):
        colors = [
            ImageCms.profileToProfile(before[0], io.BytesIO(item), ImageCms.createProfile("sRGB"))
            for item in (profile, output.info["icc_profile"])
        ]
        assert colors[0].tobytes() == colors[1].tobytes()
    if result.format != "TIFF":
        assert output.getexif().keys() <= {315, 33432, 282, 283, 296}
    rest = result.data.replace(output.info.get("icc_profile") or b"\0" * 999, b"")
    assert not any(
        mark in rest for mark in (b"xmpmeta", b"ftypmp4", b"ftypisom", b"MPF\0", b"GPSL")
    )
    if result.format == "JPEG":
        assert rest.count(b"\xff\xd8\xff") == 1 and rest.endswith(b"\xff\xd9")
