"""Draw docs/demo.jpg: a public-domain photo under each setting, with its scores on two models.

Arguments: a face embedder's ONNX file and a YuNet detector's. The default is "sface", from the hub.
"""

import sys
from pathlib import Path

from PIL import Image
from skimage.data import astronaut

from atfs_sdk import Protector
from atfs_sdk.evaluate.contact_sheet import create_contact_sheet
from atfs_sdk.evaluate.distortions import add_noise
from atfs_sdk.evaluate.metrics import measure_similarity
from atfs_sdk.evaluate.round_trip import run_round_trip
from atfs_sdk.extractors import NAMED, FaceEmbedder
from atfs_sdk.faces.recognizer import FaceRecognizer

OUTPUT_PATH = Path("out/demo.png")

embedder = FaceEmbedder(sys.argv[1], detector=sys.argv[2]) if sys.argv[1:] else NAMED["sface"]
assert isinstance(embedder, FaceEmbedder)
original = Image.fromarray(astronaut()).crop((64, 0, 384, 320))
photos = {
    "original": original,
    "noise of 6 levels": add_noise(original, 6),
    "fast": Protector(preset="fast").protect(original),
    "identity": Protector(preset="identity", extractors=[embedder]).protect(original),
}
recognizer = FaceRecognizer([embedder])
face = recognizer.detect_faces(original)[0]
reference = run_round_trip(original, NAMED["sd"])
inputs, outputs = {}, {}
for name, photo in photos.items():
    cosine = recognizer.compare_images(original, [face], photo)[face].max()
    inputs[f"{name}: face similarity {cosine:.2f}"] = photo
    output = reference if photo is original else run_round_trip(photo, NAMED["sd"])
    score = "" if photo is original else f": {measure_similarity(reference, output).psnr:.1f} dB"
    outputs[f"{name}, after SD's autoencoder{score}"] = output
OUTPUT_PATH.parent.mkdir(exist_ok=True)
create_contact_sheet([inputs, outputs]).save(OUTPUT_PATH)
print(*inputs, *outputs, f"Wrote {OUTPUT_PATH}", sep="\n")
