"""Error pages in the site's own layout."""

from django.http import HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from atfs_sdk.integrations.django import RefusalMiddleware


def render_error(request, status, title, message):
    context = {"title": title, "message": message}
    return render(request, "gallery/error.html", context, status=status)


def bad_request(request, exception):
    """Render without the request, which may have been refused before it had a session."""
    context = {"title": "Bad request", "message": "The site could not read this request."}
    return HttpResponse(render_to_string("gallery/error.html", context), status=400)


def csrf_failure(request, reason=""):
    return render_error(request, 403, "This form has expired", "Go back, reload it and try again.")


def not_found(request, exception):
    return render_error(request, 404, "Not found", "This page does not exist, or was deleted.")


def server_error(request):
    """Render without the request, because the database may be what failed."""
    context = {"title": "Something went wrong", "message": "The error was logged. Try again later."}
    return HttpResponse(render_to_string("gallery/error.html", context), status=500)


class ErrorPageMiddleware(RefusalMiddleware):
    """Shows the SDK's plain-text errors, such as overload, as a page with the same status."""

    def process_exception(self, request, exception):
        response = super().process_exception(request, exception)
        if response is not None and response["Content-Type"].startswith("text/plain"):
            page = render_error(request, response.status_code, "Not saved", response.text)
            response.content, response["Content-Type"] = page.content, page["Content-Type"]
        return response
