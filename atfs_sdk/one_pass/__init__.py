"""Running a generator network once over a photo. Nothing here imports torch.

A *grain* network shapes noise into a fine texture, and is the default. A *pattern* network moves
the encoders' features toward those of a named target.
"""
