"""The gallery's pages."""

import hashlib

from django.contrib.auth import login, logout
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.db import IntegrityError
from django.http import FileResponse
from django.shortcuts import get_object_or_404, redirect, render

from integrations.django_app.gallery.errors import render_error
from integrations.django_app.gallery.forms import JoinForm, PhotoForm, ProfileForm
from integrations.django_app.gallery.models import Member, Photo

PAGE_SIZE = 60


def list_photos(request, username=None):
    member = username and get_object_or_404(Member, username=username)
    photos = member.photos.all() if member else Photo.objects.all()
    page = Paginator(photos, PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "gallery/photos.html", {"member": member, "page": page})


def show_photo(request, pk):
    return render(request, "gallery/photo.html", {"photo": get_object_or_404(Photo, pk=pk)})


def create_account(request):
    form = JoinForm(request.POST or None)
    if form.is_valid():
        login(request, form.save())
        return redirect("home")
    return render(request, "gallery/form.html", {"form": form, "action": "Join"})


@login_required
def edit_profile(request):
    member = Member.objects.get(pk=request.user.pk)  # An invalid form must not change the user.
    form = ProfileForm(request.POST or None, request.FILES or None, instance=member)
    if form.is_valid():
        form.save()
        return redirect("member", member.username)
    return render(request, "gallery/profile.html", {"form": form, "action": "Save profile"})


def hash_submission(request, upload):
    """Identify one file sent from one rendering of the form, whose CSRF token is unique."""
    digest = hashlib.sha256(f"{request.user.pk}:{request.POST.get('csrfmiddlewaretoken')}".encode())
    for chunk in upload.chunks():
        digest.update(chunk)
    return digest.hexdigest()


@login_required
def add_photo(request):
    photo = Photo(owner=request.user, is_protected=request.user.protect_photos)
    form = PhotoForm(request.POST or None, request.FILES or None, instance=photo)
    if not form.is_valid():
        return render(request, "gallery/add_photo.html", {"form": form, "action": "Add a photo"})
    upload = form.cleaned_data["image"]
    photo.sent_as, photo.submission_hash = upload.name, hash_submission(request, upload)
    published = Photo.objects.filter(submission_hash=photo.submission_hash)
    if not published.exists():
        try:
            form.save()
        except IntegrityError:  # A double click's other request was saved first.
            photo.image.delete(save=False)
    return redirect("photo", published.get().pk)


@login_required
def download_original(request, pk):
    photo = get_object_or_404(request.user.photos, pk=pk)
    if (file := photo.image.original()) is None:
        return render_error(request, 404, "No original", "No original of this photo was kept.")
    return FileResponse(file, as_attachment=True, filename=photo.sent_as)


@login_required
def delete_photo(request, pk):
    """The field deletes the photo's files with its row. Logging in again leads here with a GET."""
    photo = get_object_or_404(request.user.photos, pk=pk)
    if request.method != "POST":
        context = {"question": "Delete this photo and its original?", "photo": photo}
        return render(request, "gallery/confirm.html", context)
    photo.delete()
    return redirect("member", request.user.username)


@login_required
def delete_account(request):
    if request.method != "POST":
        context = {"question": "Delete your account and all your photos?"}
        return render(request, "gallery/confirm.html", context)
    request.user.delete()
    logout(request)
    return redirect("home")
