"""Protecting the photos that a site has already stored, for `manage.py atfs_protect`."""
