"""Whether the perturbation is more visible on some groups' faces than on others'."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.stats import kruskal
from skimage.color import deltaE_ciede2000, rgb2lab, rgb2xyz

from atfs_sdk.gradient.face_boxes import find_faces
from benchmarks.common import format_markdown
from benchmarks.strength.methods import Method
from benchmarks.strength.photos import Uploads, decode_image

_SKIN_FRACTION = 0.44  # of the side of a head's box: from the brows to the lips
_MEASURES = {"delta_e": "ΔE", "contrast": "contrast", "bands": "bands"}


@dataclass(frozen=True)
class Fairness:
    """Medians for each group, on the middle of each face, and Kruskal-Wallis tests."""

    uploads: Uploads
    methods: tuple[Method, ...]

    def measure(self, context):
        uploads = context.load_uploads(self.uploads)
        heads = {name: _locate_head(decode_image(upload)) for name, upload in uploads.items()}
        for name, upload in uploads.items():
            portrait, original = context.portraits[name], decode_image(upload)
            # Leaving out an undetected face would bias its group, so it gets its set's median box.
            same_set_heads = [
                head
                for photo_name, head in heads.items()
                if head and context.portraits[photo_name].source == portrait.source
            ]
            box = _get_skin_box(
                original, heads[name] or np.median(same_set_heads or [(0.5, 0.5, 0.7)], 0)
            )
            labels = {
                key: getattr(portrait, key) for key in ("person", "gender", "age", "ethnicity")
            }
            labels |= {"photo": name, "detected": bool(heads[name])}
            for method in self.methods:
                protected = decode_image(context.run_method(method, upload)[0])
                yield (
                    {"method": method.name}
                    | labels
                    | measure_skin_contrast(original.crop(box), protected.crop(box))
                )

    def format_table(self, figures):
        """A person with several portraits counts once, and one without a label not at all."""
        ages = pd.cut(
            figures.age.astype(float), [0, 24, 34, 200], labels=["to 24", "25 to 34", "from 35"]
        )
        thirds = pd.cut(figures.lightness.rank(), 3, labels=["darkest", "middle", "lightest"])
        labels = {"ethnicity": figures.ethnicity, "face, by thirds": thirds}
        labels |= {"gender": figures.gender, "age": ages}
        columns = [(m, measure) for m in figures.method.unique() for measure in _MEASURES]
        rows = []
        for label, groups in labels.items():
            labeled = figures.assign(group=groups)[groups.notna() & (groups != "")]
            people = labeled.pivot_table(
                list(_MEASURES), ["group", "person"], "method", observed=True
            )
            if people.empty:
                continue
            samples = dict(list(people.swaplevel(axis=1)[columns].groupby("group", observed=True)))
            for group, sample in samples.items():
                medians = [f"{median:.2f}" for median in sample.median()]
                rows.append([label, group.replace("_", " "), len(sample), *medians])
            if len(samples) > 1:
                tests = kruskal(*(sample.to_numpy() for sample in samples.values())).pvalue
                rows.append(
                    ["", "*p*", "", *("*<0.001*" if p < 0.001 else f"*{p:.3f}*" for p in tests)]
                )
        titles = [f"{method}: {_MEASURES[measure]}" for method, measure in columns]
        return format_markdown(["By", "Group", "People", *titles], rows)


def measure_skin_contrast(original, protected):
    """CIEDE2000, and the RMS change of luminance as a percentage of the face's own luminance.

    The eye follows that ratio, so equal steps in levels are more visible on dark skin. `bands`
    is the same after a blur of 1.5 pixels.
    """
    before, after = np.asarray(original), np.asarray(protected)
    luminance, lab_colors = rgb2xyz(before)[..., 1], rgb2lab(before)
    relative_change = 100 * (rgb2xyz(after)[..., 1] - luminance) / luminance.mean()
    return {
        "lightness": float(np.median(lab_colors[..., 0])),
        "delta_e": float(deltaE_ciede2000(lab_colors, rgb2lab(after)).mean()),
        "contrast": float(np.sqrt(np.mean(relative_change**2))),
        "bands": float(np.sqrt(np.mean(gaussian_filter(relative_change, 1.5) ** 2))),
    }


def _locate_head(photo):
    """The largest head's center and side, as fractions of the photo's width, height and width."""
    if not (boxes := find_faces(photo)):
        return None
    top, left, _, side = max(boxes, key=lambda box: box.width)
    return (left + side / 2) / photo.width, (top + side / 2) / photo.height, side / photo.width


def _get_skin_box(photo, head):
    x, y, side = np.multiply(head, (photo.width, photo.height, photo.width))
    radius = side * _SKIN_FRACTION / 2
    return tuple(round(edge) for edge in (x - radius, y - radius, x + radius, y + radius))
