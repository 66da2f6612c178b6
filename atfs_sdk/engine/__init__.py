"""From settings and an image to a protected image. `plan` resolves settings, and `run` executes.

Torch is imported only if the plan takes steps, or runs on a GPU.
"""
