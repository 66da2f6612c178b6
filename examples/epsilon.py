"""Draw docs/epsilon.jpg: one public-domain face at three values of epsilon, with each generator."""

from pathlib import Path

from PIL import Image
from skimage.data import astronaut

from atfs_sdk import Protector
from atfs_sdk.evaluate.contact_sheet import create_contact_sheet

OUTPUT_PATH = Path("out/epsilon.png")
FACE_BOX = (155, 45, 295, 205)

original = Image.fromarray(astronaut())
rows = []
for target in (None, "stripes"):
    photos = {"original": original}
    for levels in (3, 6, 12):
        protector = Protector(preset="fast", target=target, epsilon=levels / 255)
        photos[f"{target or 'default'}, epsilon={levels}/255"] = protector.protect(original)
    rows.append({name: photo.crop(FACE_BOX).resize((280, 320)) for name, photo in photos.items()})
OUTPUT_PATH.parent.mkdir(exist_ok=True)
create_contact_sheet(rows).save(OUTPUT_PATH)
print(f"Wrote {OUTPUT_PATH}")
