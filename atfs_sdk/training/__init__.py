"""Training a generator network for a set of extractors."""

from atfs_sdk.extras import needs_extra

with needs_extra("torch"):
    from atfs_sdk.training.config import PatternRecipe, Recipe
    from atfs_sdk.training.dataset import PhotoDataset
    from atfs_sdk.training.trainer import Trainer

__all__ = ["PatternRecipe", "PhotoDataset", "Recipe", "Trainer"]
