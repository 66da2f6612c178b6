"""`Vision` against the transformers library, on DINOv2's real weights and on seeded models."""

import pytest
import torch
import transformers

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.evaluate.distortions import add_noise
from atfs_sdk.evaluate.metrics import compute_rms
from atfs_sdk.extractors import Vision
from atfs_sdk.gradient.encoder import Encoder
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.settings import Settings
from atfs_sdk.training import Recipe, Trainer
from tests.models import image_to_tensor, make_tiny_extractor
from tests.support import make_portrait

DINO = "facebook/dinov2-small"
LAYERS = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
LAYERS |= {"num_attention_heads": 2}
TOWER = LAYERS | {"image_size": 32, "patch_size": 8}
TEXT = LAYERS | {"vocab_size": 4, "bos_token_id": 0, "eos_token_id": 2}
TOWERS = {"vision_config": TOWER, "text_config": TEXT}
SQUARE = {"size": {"height": 32, "width": 32}}
CENTER_CROP = {"size": 32, "crop_size": 32}
RESNET = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}
MODELS = {
    "clip": ("CLIPModel", TOWERS, "CLIP", CENTER_CROP),
    "ip-adapter": ("CLIPVisionModelWithProjection", TOWER, "CLIP", CENTER_CROP),
    "siglip": ("SiglipModel", TOWERS, "Siglip", SQUARE),
    "vit": ("ViTForImageClassification", TOWER, "ViT", SQUARE),
    "resnet": ("ResNetForImageClassification", RESNET, "ConvNext", {"size": 32}),
}


def save_model(name, directory):
    """Returns the image encoder and its processor."""
    model_class, config, family, sizes = MODELS[name]
    torch.manual_seed(0)
    model_class = getattr(transformers, model_class)
    model = model_class(model_class.config_class(**config)).eval()
    model.save_pretrained(directory)
    processor = getattr(transformers, f"{family}ImageProcessorPil")(**sizes)
    if name != "ip-adapter":
        processor.save_pretrained(directory)
    return getattr(model, "vision_model", None) or model.base_model, processor


@torch.no_grad()
def extract_with_library(model, processor, photo):
    """The tokens and the pooled embedding, by the library alone."""
    output = model(**processor(photo, return_tensors="pt"))
    tokens = output.last_hidden_state
    return tokens.flatten(), output.get("pooler_output", tokens[:, 0]).flatten()


def assert_matches_library(extractor, model, processor):
    encoder = Encoder(extractor)
    for photo in (make_portrait(403, 301), make_portrait(97, 150)):
        tokens, pooled = extract_with_library(model, processor, photo)
        expected = torch.cat([tokens, pooled * (len(tokens) / len(pooled)) ** 0.5])
        actual = encoder(image_to_tensor(extractor.framed(photo)))[0]
        torch.testing.assert_close(actual, expected, atol=0.01, rtol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_it_frames_and_reads_a_photo_as_the_library_does(name, tmp_path):
    library = save_model(name, tmp_path)
    assert_matches_library(Vision(tmp_path), *library)


def test_strong_moves_dinov2_further_than_noise_does():
    model = transformers.AutoModel.from_pretrained(DINO)
    processor = transformers.AutoImageProcessor.from_pretrained(DINO)
    extractor, photo = Vision(DINO), make_portrait(512, 512)
    assert_matches_library(extractor, model, processor)
    protected = Protector(preset="strong", steps=12, extractors=[extractor]).protect(photo)
    clean, perturbed, noisy = (
        extract_with_library(model, processor, image)
        for image in (photo, protected, add_noise(photo, compute_rms(photo, protected)))
    )
    for original, by_protection, by_noise in zip(clean, perturbed, noisy, strict=True):
        assert (by_protection - original).norm() > 3 * (by_noise - original).norm()


def test_it_trains_beside_another_without_shrinking_the_networks_size(tmp_path):
    save_model("clip", tmp_path)
    settings = Settings(extractors=[Vision(tmp_path, name="clip"), make_tiny_extractor(side=128)])
    trainer = Trainer(settings, Recipe(steps=1, crop=64), [make_portrait(200, 160)])
    assert trainer.run_step().keys() == {"clip", "tiny0"}
    trainer.save_weights(tmp_path / "net")
    assert NetworkMetadata.read(tmp_path / "net").sides == (128, 128)


def test_keywords_override_the_processor(tmp_path):
    save_model("resnet", tmp_path)
    assert Vision(tmp_path, side=64).framed(make_portrait()).size == (64, 64)
    assert Vision(tmp_path, face=True).framing == "faces"


def test_a_model_without_an_image_encoder_is_rejected(tmp_path):
    transformers.BertModel(transformers.BertConfig(**TEXT)).save_pretrained(tmp_path)
    with pytest.raises(ConfigurationError, match="Cannot load"):
        Vision(tmp_path)
