"""Measure the identity preset on portraits. docs/identity.md has the commands and their results.

`strength` gives its effect and visibility, overall and by group. `speed` times it against the eager
step and against plain PGD. `vision` measures it on an image encoder.
"""

import argparse
import importlib.util
import io
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.color import rgb2xyz
from torch.nn import functional as F

from atfs_sdk import Protector
from atfs_sdk.evaluate.distortions import add_noise, distort, downscale_image
from atfs_sdk.evaluate.metrics import compute_rms, to_image, to_tensor
from atfs_sdk.evaluate.visibility import measure_visibility
from atfs_sdk.extractors import FaceEmbedder, Vision
from atfs_sdk.extractors.face import SFACE, YUNET
from atfs_sdk.faces.recognizer import FaceRecognizer
from atfs_sdk.geometry.alignment import TEMPLATE_SIDE, align_face, estimate_alignment
from atfs_sdk.gradient.encoder import Encoder
from benchmarks.common import add_clock_option, create_eager_step, encode_image, print_table

UPLOAD_SIDE, UPLOAD_QUALITY, VIEWING_SIDE = 1080, 90, 512
DLIB_MATCH_DISTANCE = 0.6


def decode_image(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def take_screenshot(image):
    """Shown at 73% with bicubic scaling, off-centre in a white window, and saved as JPEG 85."""
    window = Image.new("RGB", image.size, "white")
    size = [round(side * 0.73) for side in image.size]
    window.paste(image.resize(size, Image.Resampling.BICUBIC), (37, 91))
    return distort(window, "jpeg85")


DISTORTIONS = {
    "JPEG 60": lambda image: distort(image, "jpeg60"),
    "halved": lambda image: distort(image, "scale50"),
    "screenshot": take_screenshot,
}


class EmbedderScorer:
    """Detects, aligns and embeds each image on its own, as a face tool would."""

    def __init__(self, embedder):
        self._embedder, self._recognizer = embedder, FaceRecognizer([embedder])

    def detect_face(self, image):
        return self._recognizer.detect_faces(image)[0]

    def embed_image(self, image):
        image = downscale_image(image, VIEWING_SIDE)
        crop = align_face(image, self.detect_face(image), self._embedder.side)
        return self._recognizer.embed_crop(self._embedder, crop)


class DlibScorer:
    """dlib's recognizer with its own detector and five-point alignment, for measuring only."""

    def __init__(self):
        import dlib

        package = importlib.util.find_spec("face_recognition_models")
        (self._directory,) = map(Path, package.submodule_search_locations)
        self._detect = dlib.get_frontal_face_detector()
        self._locate = dlib.shape_predictor(self._find_model("*_5_face_landmarks"))
        self._model = dlib.face_recognition_model_v1(self._find_model("*_resnet_model_v1"))

    def _find_model(self, pattern):
        return str(next(self._directory.rglob(f"{pattern}.dat")))

    def embed_image(self, image):
        pixels = np.array(downscale_image(image, VIEWING_SIDE))
        landmarks = self._locate(pixels, self._detect(pixels)[0])
        return np.array(self._model.compute_face_descriptor(pixels, landmarks))


def get_face_box(face, scale=1.0):
    """The square from brow to chin, in an image that is `scale` times the size of `face`'s."""
    center, radius = face.landmarks.mean(0) * scale, 0.4 * face.size * scale
    return tuple(round(edge) for edge in (*center - radius, *center + radius))


def measure_face_visibility(original, output, face):
    """RMS and blotch in levels, and luminance contrast in percent, on the face at VIEWING_SIDE."""
    box = get_face_box(face, VIEWING_SIDE / min(original.size))
    before, after = (
        np.asarray(downscale_image(i, VIEWING_SIDE).crop(box)) for i in (original, output)
    )
    perturbation = after.astype(float) - before
    luminance_before, luminance_after = (rgb2xyz(pixels)[..., 1] for pixels in (before, after))
    contrast = 100 * (luminance_after - luminance_before) / luminance_before.mean()
    planes = {
        "face RMS": perturbation,
        "face blotch": gaussian_filter(perturbation, 1.5, axes=(0, 1)),
        "contrast %": contrast,
    }
    return {name: np.linalg.norm(values) / values.size**0.5 for name, values in planes.items()}


def load_uploads(options):
    """Each portrait's path, and its bytes as a JPEG of UPLOAD_SIDE pixels."""
    for path in sorted(options.photos.glob(options.pattern))[: options.count]:
        image = downscale_image(Image.open(path).convert("RGB"), UPLOAD_SIDE)
        yield path, encode_image(image, quality=UPLOAD_QUALITY)


def score_portraits(options, embedder):
    """One row for each portrait and method. Without references, cosines are to the original."""
    scorer, dlib_scorer = EmbedderScorer(embedder), DlibScorer() if options.dlib else None
    identity = Protector(preset="identity", extractors=[embedder], device="cpu")
    fast = Protector(preset="fast", device="cpu")
    for path, upload in load_uploads(options):
        original = decode_image(upload)
        reference = Image.open(options.references / path.name) if options.references else original
        face, expected = scorer.detect_face(original), scorer.embed_image(reference)
        dlib_expected = dlib_scorer and dlib_scorer.embed_image(reference)
        files = {"original": upload, "fast": fast.protect(upload)}
        files["identity"] = identity.protect(upload)
        protected, box = decode_image(files["identity"]), get_face_box(face)
        noisy = add_noise(original, compute_rms(original.crop(box), protected.crop(box)))
        files["noise"] = encode_image(noisy, quality=UPLOAD_QUALITY)
        for method in ("original", "noise", "fast", "identity"):
            output = decode_image(files[method])
            row = {"file": path.name, "method": method}
            row["cosine"] = expected @ scorer.embed_image(output)
            for name, apply_distortion in DISTORTIONS.items():
                row[name] = expected @ scorer.embed_image(apply_distortion(output))
            if dlib_scorer:
                row["dlib"] = np.linalg.norm(dlib_expected - dlib_scorer.embed_image(output))
            row |= measure_face_visibility(original, output, face)
            yield row | {"growth": len(files[method]) / len(upload)}
            if options.output:
                (options.output / method).mkdir(parents=True, exist_ok=True)
                (options.output / method / f"{path.stem}.jpg").write_bytes(files[method])


def print_frame(frame):
    print_table([frame.index.name, *frame.columns], frame.map("{:z.2f}".format).itertuples())
    print()


def report_strength(options, embedder):
    rows = pd.DataFrame(score_portraits(options, embedder))
    by_method = rows.drop(columns="file").groupby("method", sort=False)
    summary = by_method.mean()
    summary.insert(1, "worst", by_method["cosine"].max())
    if options.dlib:
        summary["dlib matches"] = by_method["dlib"].agg(lambda d: (d < DLIB_MATCH_DISTANCE).mean())
    print_frame(summary)
    if not options.labels:
        return
    labels = pd.read_csv(options.labels)
    rows = rows.merge(labels.assign(file=[Path(name).name for name in labels["file"]]))
    rows["age"] = pd.cut(rows["age_at_photo"], [0, 24, 29, 120], labels=["18-24", "25-29", "30+"])
    columns = [name for name in ("cosine", "dlib", "face blotch", "contrast %") if name in rows]
    for label in ("ethnicity", "gender", "age"):
        groups, noise = (rows[rows["method"] == m].groupby(label) for m in ("identity", "noise"))
        frame = groups[columns].mean()
        frame.insert(1, "worst", groups["cosine"].max())
        frame[["noise: cosine", "noise: contrast %"]] = noise[["cosine", "contrast %"]].mean()
        frame.index = pd.Index([f"{name} ({len(group)})" for name, group in groups], name=label)
        print_frame(frame)


def run_plain_pgd(upload, encoder, scorer, step_count=100, epsilon=6 / 255):
    """Sign steps of epsilon / 10 on every pixel, through one fixed alignment, saved as a JPEG."""
    original = decode_image(upload)
    image = to_tensor(original)
    alignment = estimate_alignment(scorer.detect_face(original).landmarks)
    points = np.indices((TEMPLATE_SIDE, TEMPLATE_SIDE))[::-1].transpose(1, 2, 0) + 0.5
    grid = torch.tensor((points @ alignment[:, :2].T + alignment[:, 2]) * 2 / original.size - 1)

    def embed_pixels(pixels):
        return encoder(F.grid_sample(pixels, grid[None].float(), align_corners=False))[0]

    reference = embed_pixels(image)
    delta = (torch.rand(image.shape, generator=torch.Generator().manual_seed(0)) * 2 - 1) * epsilon
    for _ in range(step_count):
        delta.requires_grad_()
        (gradient,) = torch.autograd.grad(embed_pixels(image + delta) @ reference, delta)
        delta = (delta.detach() - epsilon / 10 * gradient.sign()).clamp(-epsilon, epsilon)
    return encode_image(to_image(image + delta), quality=UPLOAD_QUALITY)


def report_speed(options, embedder):
    """Methods are interleaved, so that a busy machine slows them alike."""
    scorer = EmbedderScorer(embedder)
    encoder = Encoder(embedder)
    run_eager_step = create_eager_step((256, 256))
    protector = Protector(preset="identity", extractors=[embedder], device="cpu")
    methods = {
        "identity": protector.protect,
        'identity, backend="onnx"': protector.replace(backend="onnx").protect,
        "identity, steps=15": protector.replace(steps=15).protect,
        "plain PGD, 100 steps": lambda upload: run_plain_pgd(upload, encoder, scorer),
    }
    uploads, rows = [upload for _, upload in load_uploads(options)], []
    for function in list(methods.values())[:-1]:
        function(uploads[0])
    run_eager_step()
    for upload in uploads:
        original = decode_image(upload)
        eager_seconds, _ = time_call(options.clock, run_eager_step)
        for method, function in methods.items():
            seconds, data = time_call(options.clock, function, upload)
            output = decode_image(data)
            row = {"method": method, "seconds": seconds, "eager steps": seconds / eager_seconds}
            row["cosine"] = scorer.embed_image(original) @ scorer.embed_image(output)
            rows.append(
                row | measure_face_visibility(original, output, scorer.detect_face(original))
            )
    print_frame(pd.DataFrame(rows).groupby("method", sort=False).mean())


def time_call(clock, function, *arguments):
    start = clock()
    result = function(*arguments)
    return clock() - start, result


def report_vision(options):
    """The cosine of the pooled embedding to the original's, with both framed alike."""
    vision = Vision(options.vision)
    network, run_eager_step, rows = vision.load(), create_eager_step((256, 256)), []
    identity = Protector(preset="identity", extractors=[vision], device="cpu")
    fast = Protector(preset="fast", device="cpu")

    def embed_image(image, distortion):
        pixels = network.standardise(to_tensor(vision.framed(distort(image, distortion))))
        return F.normalize(network.model(pixel_values=pixels).pooler_output.flatten(1))[0]

    uploads = [upload for _, upload in load_uploads(options)]
    identity.replace(steps=1).protect(uploads[0])
    run_eager_step()
    for upload in uploads:
        original = decode_image(upload)
        (eager_seconds, _) = time_call(options.clock, run_eager_step)
        results = {"fast": time_call(options.clock, fast.protect, upload)}
        results["identity"] = time_call(options.clock, identity.protect, upload)
        noisy = add_noise(original, compute_rms(original, decode_image(results["identity"][1])))
        results = {"noise": (0, encode_image(noisy, quality=UPLOAD_QUALITY))} | results
        expected = {name: embed_image(original, name) for name in ("direct", "crop90", "jpeg60")}
        for method, (seconds, data) in results.items():
            output, row = decode_image(data), {"method": method}
            for name, embedding in expected.items():
                row[name] = float(embedding @ embed_image(output, name))
            row |= dict(
                zip(("blotch", "smooth"), measure_visibility(original, output), strict=True)
            )
            row |= {"seconds": seconds, "eager steps": seconds / eager_seconds}
            rows.append(row | {"growth": len(data) / len(upload)})
    print_frame(pd.DataFrame(rows).groupby("method", sort=False).mean())


def parse_options(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["strength", "speed", "vision"])
    parser.add_argument("photos", type=Path, help="a directory of portraits")
    parser.add_argument("--pattern", default="*.jpg")
    parser.add_argument("--count", type=int, help="use only the first photos")
    parser.add_argument("--references", type=Path, help="other photos of them, with equal names")
    parser.add_argument("--labels", type=Path, help="a CSV: file, ethnicity, gender, age_at_photo")
    parser.add_argument("--embedder", default=SFACE)
    parser.add_argument("--detector", default=YUNET)
    parser.add_argument("--vision", default="facebook/dinov2-small")
    parser.add_argument(
        "--dlib", action="store_true", help="needs dlib and face_recognition_models"
    )
    parser.add_argument("--output", type=Path, help="save each method's files here")
    add_clock_option(parser)
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse_options(arguments)
    if options.table == "vision":
        report_vision(options)
    else:
        report = report_strength if options.table == "strength" else report_speed
        report(options, FaceEmbedder(options.embedder, detector=options.detector))


if __name__ == "__main__":
    main()
