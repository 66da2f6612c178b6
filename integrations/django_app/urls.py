"""The example site's URLs."""

from django.conf import settings
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from django.views.static import serve

from integrations.django_app.gallery import errors, views

handler400, handler404, handler500 = errors.bad_request, errors.not_found, errors.server_error

urlpatterns = [
    path("", views.list_photos, name="home"),
    path("join", views.create_account, name="join"),
    path("login", LoginView.as_view(), name="login"),
    path("logout", LogoutView.as_view(), name="logout"),
    path("profile", views.edit_profile, name="edit-profile"),
    path("profile/delete", views.delete_account, name="delete-account"),
    path("members/<str:username>", views.list_photos, name="member"),
    path("photos/new", views.add_photo, name="add-photo"),
    path("photos/<int:pk>", views.show_photo, name="photo"),
    path("photos/<int:pk>/original", views.download_original, name="original"),
    path("photos/<int:pk>/delete", views.delete_photo, name="delete-photo"),
    # On a real site, the web server does this. It must never serve the originals' directory.
    path("media/<path:path>", serve, {"document_root": settings.MEDIA_ROOT}),
]
