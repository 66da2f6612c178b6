"""What happens to a served photo before a model reads it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from atfs_sdk.evaluate.distortions import add_noise, distort, downscale_image
from benchmarks.common import encode_image
from benchmarks.strength.photos import decode_image

_MULTIPLE = 8


@dataclass(frozen=True)
class Scenario:
    """The steps between serving a photo and a model's input.

    Attributes:
        side: The editor downscales the short side to this. With None, it keeps the photo's size.
        geometry: A crop or a resize, as `distort` names them. It applies to the original too.
        distortion: What follows: one of `distort`'s, "purify", or "subtract". It applies to the
            noise too, except for "subtract".
    """

    name: str
    side: int | None = None
    geometry: str = "direct"
    distortion: str = "direct"

    def create_controls(self, context, original, levels):
        """The original as the editor reads it, and that with noise of RMS `levels`."""
        clean = self._resize(distort(original, self.geometry))
        return clean, self._apply_distortion(context, add_noise(clean, levels))

    def apply(self, context, method, protected):
        if self.distortion == "subtract":
            protected = _subtract_second_perturbation(context.get_protector(method), protected)
        return self._resize(self._apply_distortion(context, distort(protected, self.geometry)))

    def _apply_distortion(self, context, photo):
        if self.distortion == "purify":
            return context.get_model("purifier").edit(photo)
        return photo if self.distortion == "subtract" else distort(photo, self.distortion)

    def _resize(self, photo):
        return downscale_image(photo, self.side or min(photo.size), _MULTIPLE)


def _subtract_second_perturbation(protect, protected):
    """The attacker protects the protected photo again, and subtracts what that added."""
    reprotected = decode_image(protect(encode_image(protected, "PNG")))
    estimate = 2 * np.asarray(protected, int) - np.asarray(reprotected)
    return Image.fromarray(estimate.clip(0, 255).astype(np.uint8))


DIRECT = Scenario("nothing")
CROP = Scenario("a crop to 91%", geometry="crop91")
SMALLER = Scenario("an editor 12% smaller", geometry="scale88")
SCREENSHOT = Scenario("a screenshot", geometry="scale80", distortion="jpeg85")
PURIFIER = Scenario("the purifier", distortion="purify")
JPEG_75 = Scenario("JPEG 75", distortion="jpeg75")
SUBTRACTED = Scenario("subtracting our answer", distortion="subtract")
