"""The signals that this package sends."""

from django.dispatch import Signal

# Sent by `atfs_protect` with `sender` (the model), `field`, `old_name` and `new_name`, after a row
# has switched to a new file. The command updates rows directly, so Django sends no `post_save`.
photo_replaced = Signal()
