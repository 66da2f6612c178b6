"""A django-imagekit spec that keeps orientation and colors, and protects each thumbnail last."""

import io
from dataclasses import replace
from typing import Any

from django.core.files.base import ContentFile

from atfs_sdk.base import validate_size
from atfs_sdk.extras import needs_extra
from atfs_sdk.integrations.django import conf, files
from atfs_sdk.integrations.django.stored_files import read_original, unwrap_storage
from atfs_sdk.photos.color import convert_to_srgb
from atfs_sdk.photos.decode import decode_image
from atfs_sdk.photos.encode import encode_photo
from atfs_sdk.photos.sizes import FULL_SIZE, Size, fit_photo

with needs_extra("imagekit"):
    from imagekit import ImageSpec
    from imagekit.hashers import pickle as digest
    from imagekit.processors import ProcessorPipeline
    from imagekit.utils import get_storage


class ProtectedSpec(ImageSpec):
    """Subclass it with a `size`. Any `processors` run after the resize, on sRGB pixels.

    Of an animation or several pages it takes the first, as imagekit does.
    """

    size: int | tuple[int, int] | Size = 1080
    format = "JPEG"
    cachefile_storage: Any = None

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        # `generate` protects the thumbnail, and imagekit needs it under the name that it computed.
        self.cachefile_storage = unwrap_storage(self.cachefile_storage or get_storage())

    def get_hash(self) -> str:
        return str(digest([super().get_hash(), repr(self.size)]))

    def generate(self) -> ContentFile:
        gate, size = conf.create_gate(other_files="refuse"), validate_size(self.size)
        instance = getattr(self.source, "instance", None)
        upload = files.describe_upload(None, self.source.name, "django.imagekit", instance=instance)
        limits, storage, name = gate.protector.limits, self.source.storage, self.source.name
        # If the middleware or a field has protected the source, its original is the better one.
        original = read_original(gate.originals, storage, name)
        gate.originals = None
        with gate.report_errors(upload), original or storage.open(name) as source:
            photo = fit_photo(files.decode_first_frame(source, limits, [size]), size)
        if self.processors:
            image = ProcessorPipeline(self.processors).process(
                convert_to_srgb(photo.frames[0]).merge_alpha()
            )
            photo = replace(photo, frames=decode_image(image, limits).frames)
        quality = size.quality or (self.options or {}).get("quality")
        whole = replace(FULL_SIZE, format=self.format, quality=quality)
        (output,) = gate.protect_sizes(
            io.BytesIO(encode_photo(photo, "PNG")), [whole], upload=upload
        )
        return files.OutputFile(output)
