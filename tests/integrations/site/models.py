from django.db import models
from imagekit.models import ImageSpecField
from imagekit.processors import Transpose

from atfs_sdk import Size
from atfs_sdk.integrations.django import ProtectedImageField, ProtectedStorage, validate_photo
from atfs_sdk.integrations.django.imagekit import ProtectedSpec


def private():
    from django.core.files.storage import storages

    return storages["private"]


class Profile(models.Model):
    photo = ProtectedImageField(upload_to="photos", width_field="width", secret="field secret")
    width = models.IntegerField(null=True, blank=True)
    attachment = models.FileField(storage=ProtectedStorage(secret="storage secret"), blank=True)


class Picture(models.Model):
    width = models.IntegerField(null=True, editable=False)
    photo = ProtectedImageField(
        upload_to="pictures",
        width_field="width",
        sizes={"small": 32, "square": Size(16, 16, crop=True, format="WEBP")},
        storage=ProtectedStorage(),
        blank=True,
    )
    opted_out = models.BooleanField(default=False)


class Portrait(Picture):
    class Meta:
        proxy = True


class Large(ProtectedSpec):
    size = 120


class Square(ProtectedSpec):
    size, format = Size(40, 40, crop=True), "PNG"
    processors = (Transpose(Transpose.FLIP_HORIZONTAL),)


class Listing(models.Model):
    """The django-imagekit recipe in the manual."""

    original = models.FileField(storage=private, validators=[validate_photo])
    large = ImageSpecField(source="original", spec=Large)
    square = ImageSpecField(source="original", spec=Square)
