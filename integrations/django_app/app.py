"""The site for a server. Run `gunicorn integrations.django_app.app:wsgi`."""

import os

from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "integrations.django_app.settings")
wsgi, asgi = get_wsgi_application(), get_asgi_application()
