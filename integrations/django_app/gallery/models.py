"""Members and their photos."""

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.dispatch import receiver

from atfs_sdk import Size
from atfs_sdk.integrations.django import ProtectedImageField, photo_replaced


def has_valid_seal(file):
    inspection = file.inspect()
    return inspection is not None and inspection.sealed


class Member(AbstractUser):
    avatar = ProtectedImageField(
        upload_to="avatars", blank=True, sizes={"round": Size(160, 160, crop=True, format="JPEG")}
    )
    protect_photos = models.BooleanField(
        "protect my photos against AI editing",
        default=True,
        help_text="This applies to photos that you add from now on.",
    )

    @property
    def is_avatar_protected(self):
        return has_valid_seal(self.avatar)


class Photo(models.Model):
    owner = models.ForeignKey(Member, models.CASCADE, related_name="photos")
    image = ProtectedImageField(
        "photo", upload_to="photos", sizes={"tile": Size(480, 480, crop=True), "large": 1080}
    )
    caption = models.CharField(max_length=200, blank=True)
    sent_as = models.CharField(max_length=255, editable=False)
    is_protected = models.BooleanField(editable=False)
    submission_hash = models.CharField(max_length=64, unique=True, null=True, editable=False)

    class Meta:
        ordering = ("-pk",)


@receiver(photo_replaced, sender=Photo)
def update_protection_status(new_name, **_):
    """`manage.py atfs_protect` protects the earlier photos of a member who has opted back in."""
    for photo in Photo.objects.filter(image=new_name):
        Photo.objects.filter(pk=photo.pk).update(is_protected=has_valid_seal(photo.image))
