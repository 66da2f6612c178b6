"""The gallery's forms."""

from django import forms
from django.contrib.auth.forms import UserCreationForm

from integrations.django_app.gallery.models import Member, Photo


class JoinForm(UserCreationForm):
    class Meta:
        model, fields = Member, ("username",)


class ProfileForm(forms.ModelForm):
    class Meta:
        model, fields = Member, ("avatar", "protect_photos")


class PhotoForm(forms.ModelForm):
    class Meta:
        model, fields = Photo, ("image", "caption")
