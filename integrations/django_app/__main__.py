"""The site's manage.py. Run `python -m integrations.django_app migrate`."""

import os

from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "integrations.django_app.settings")
execute_from_command_line()
