"""The image encoders that condition adapters and personalization, such as CLIP and DINOv2."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.extractors.hub import Pretrained, load_cache_first, load_weights
from atfs_sdk.extras import require_extra

if TYPE_CHECKING:
    from torch import nn

_FILTERS = {1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_MIN_UNCROPPED_SIDE = 384  # ConvNeXt's processor, which ResNets share, squashes from this size on.


@dataclass(frozen=True, kw_only=True)
class Vision(Pretrained):
    """An image encoder of the transformers library, by hub name or directory.

    Its features are its last layer's tokens and its pooled embedding. Its framing comes from the
    model's own image processor, so creating one reads that small file, but no weights.
    """

    side: int = 0
    crop: float = 0.0
    filter: str = ""
    input_range: tuple[float, float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        if not (self.framing and self.side and self.crop and self.filter):
            framing, side, crop, filter = self._read_framing()
            framing = self.framing or ("faces" if self.face else framing)
            crop = crop if framing == "centre-square" else 1.0
            defaults = {"framing": framing, "side": side, "crop": crop, "filter": filter}
            for name, value in defaults.items():
                object.__setattr__(self, name, getattr(self, name) or value)
        super().__post_init__()

    def load(self) -> nn.Module:
        from transformers import MODEL_MAPPING

        from atfs_sdk.extractors.architectures.vision import ImageEncoder

        processor, config = self._load_processor(), self._load_config()
        loader = MODEL_MAPPING.get(type(config), None)
        if getattr(loader, "main_input_name", None) != "pixel_values":
            raise ConfigurationError(
                f"{self.source} is a {config.model_type}, which has no image encoder that loads "
                "alone. Wrap its encoder in Custom."
            )
        options = self._get_hub_options()
        if config.model_type in ("vit", "deit"):  # Most of their checkpoints have no pooler.
            options["add_pooling_layer"] = False
        model = load_weights(loader, self.source, config=config, **options)
        if not processor.do_normalize:
            return ImageEncoder(model, 0.0, 1.0)
        return ImageEncoder(model, processor.image_mean, processor.image_std)

    def _get_hub_options(self) -> dict[str, Any]:
        return {"subfolder": self.subfolder or "", "revision": self.revision}

    def _load_config(self) -> Any:
        """CLIP and SigLIP come with a text encoder, which is left out."""
        from transformers import AutoConfig

        config = load_cache_first(
            AutoConfig.from_pretrained, self.source, **self._get_hub_options()
        )
        return getattr(config, "vision_config", config)

    def _load_processor(self) -> Any:
        require_extra("vision", "Vision")
        from transformers import AutoImageProcessor, CLIPImageProcessorPil

        try:
            return load_cache_first(
                AutoImageProcessor.from_pretrained, self.source, **self._get_hub_options()
            )
        except ConfigurationError:
            if (config := self._load_config()).model_type != "clip_vision_model":
                raise
        # IP-Adapter's encoders come without a processor, and diffusers gives them this one.
        return CLIPImageProcessorPil(size=config.image_size, crop_size=config.image_size)

    def _read_framing(self) -> tuple[str, int, float, str]:
        """Return the framing, side, crop and filter of the model's image processor."""
        processor = self._load_processor()
        size, filter = processor.size, _FILTERS.get(int(processor.resample), "bilinear")
        crop_size = processor.crop_size if getattr(processor, "do_center_crop", None) else None
        if short_side := size.get("shortest_edge"):
            if crop_fraction := getattr(processor, "crop_pct", None):
                if short_side >= _MIN_UNCROPPED_SIDE:
                    return "square", short_side, 1.0, filter
                return (
                    "centre-square",
                    short_side,
                    short_side / int(short_side / crop_fraction),
                    filter,
                )
            if crop_size and crop_size["height"] == crop_size["width"] <= short_side:
                return (
                    "centre-square",
                    crop_size["height"],
                    crop_size["height"] / short_side,
                    filter,
                )
        elif size.get("height") and size["height"] == size["width"] and crop_size in (None, size):
            return "square", size["height"], 1.0, filter
        if self.framing and self.side:
            return self.framing, self.side, 1.0, filter
        raise ConfigurationError(
            f"The image processor of {self.source} does not make a plain square. Give framing= "
            "and side= yourself."
        )
