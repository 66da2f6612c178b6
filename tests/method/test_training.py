import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import save_file

from atfs_sdk import ConfigurationError, Protector
from atfs_sdk.cli import main
from atfs_sdk.extractors import VQ, Custom, Diffusion, StarGANv1
from atfs_sdk.extractors.architectures.stargan import EncoderV1
from atfs_sdk.one_pass.metadata import NetworkMetadata
from atfs_sdk.settings import Settings
from atfs_sdk.training import PatternRecipe, Recipe, Trainer
from tests import models
from tests.models import image_to_tensor, make_tiny_extractor, measure_film_correlation
from tests.support import make_portrait

PHOTOS = [make_portrait(200, 160), make_portrait(100, 300)]
UNIFORM_PHOTO = Image.new("RGB", (64, 64), "grey")


def make_trainer(steps, target=None, **recipe):
    extractors = [make_tiny_extractor(0, side=64), (make_tiny_extractor(1, side=128), 0.5)]
    settings = Settings(extractors=extractors, survive_jpeg=90, device="cpu", target=target)
    if target is None:
        return Trainer(settings, Recipe(steps=steps, crop=32, enlarged=0.5, **recipe), PHOTOS)
    recipe = PatternRecipe(steps=steps, crop=32, fine=0.5, grey=0.3, **recipe)
    return Trainer(settings, recipe, PHOTOS)


def train_until(trainer, until=None):
    while trainer.completed_steps < (until or trainer.recipe.steps):
        trainer.run_step()
    return trainer


def test_a_grain_network_learns_what_its_extractor_is_sensitive_to(tmp_path):
    module = torch.nn.Conv2d(3, 1, (1, 5), bias=False)
    module.weight.data[:] = torch.tensor([1.0, 0, -1, 0, 1])  # It responds only to vertical lines.
    extractors = [Custom(module, name="tiny0")]
    recipe = Recipe(steps=40, crop=32, blotch=1, lines=0, direction=0)
    trainer = Trainer(Settings(extractors=extractors), recipe, PHOTOS)
    photo = make_portrait()
    distances = []
    for steps in (1, 40):
        train_until(trainer, steps).save_weights(tmp_path / "net")
        output = Protector(network=tmp_path / "net", extractors=extractors).protect(photo)
        distances.append(module(image_to_tensor(output) - image_to_tensor(photo)).norm())
    assert distances[1] > 1.3 * distances[0]
    with pytest.raises(ConfigurationError, match="not for 'tiny0' as given"):
        Protector(
            preset="fast",
            network=tmp_path / "net",
            extractors=[make_tiny_extractor(1, name="tiny0")],
        )


@pytest.mark.parametrize(
    ("aim", "smooth", "learns"), [("repel", 0, False), ("repel", 0.5, True), ("drain", 0, True)]
)
def test_only_a_repelled_extractor_counts_for_less_on_smooth_areas(aim, smooth, learns):
    no_penalties = dict.fromkeys(("coarse", "lines", "direction", "distinct", "unmasked"), 0)
    recipe = Recipe(steps=1, crop=32, smooth=smooth, blotch=1, **no_penalties)
    trainer = Trainer(
        Settings(extractors=[make_tiny_extractor(side=64, aim=aim)]), recipe, [UNIFORM_PHOTO]
    )
    before = trainer.network.head.weight.clone()
    assert train_until(trainer).network.head.weight.equal(before) != learns


def test_the_film_penalty_removes_the_grains_structure():
    def measure_trained_correlation(film):
        recipe = Recipe(steps=60, crop=32, film=film, enlarged=1, unmasked=0)
        trainer = Trainer(
            Settings(extractors=[make_tiny_extractor(side=64)]), recipe, [UNIFORM_PHOTO]
        )
        return measure_film_correlation(train_until(trainer).network, (0.5, 0.5, 0.5))

    assert measure_trained_correlation(0.9) > 0.6 and measure_trained_correlation(0) < 0.3


def test_a_pattern_network_lowers_the_loss_through_the_protector(tmp_path):
    recipe = PatternRecipe(steps=30, crop=64, pull=0, grey=0)
    trainer = Trainer(
        Settings(extractors=[make_tiny_extractor()], target="stripes"), recipe, PHOTOS
    )
    train_until(trainer).save_weights(tmp_path / "net")
    protector = Protector(preset="fast", network=tmp_path / "net")
    module, photo = models.make_tiny_module(), make_portrait(64, 64)
    best = Protector(
        preset="strong", extractors=[make_tiny_extractor()], target=Image.new("RGB", (8, 8), "grey")
    )
    clean, trained, optimized = (
        module(image_to_tensor(image) * 2 - 1).square().sum()
        for image in (photo, protector.protect(photo), best.protect(photo))
    )
    assert clean - trained > 0.5 * (clean - optimized) > 0
    assert protector.warm_up().extractors == ("tiny0",)
    with pytest.raises(ConfigurationError, match="not for 'sd'"):
        Protector(preset="fast", network=tmp_path / "net", extractors=["sd"])


@pytest.mark.parametrize("target", [None, "stripes"])
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, target):
    train_until(make_trainer(8, target), until=4).save_checkpoint(tmp_path / "checkpoint")
    resumed = make_trainer(8, target)
    resumed.load_checkpoint(tmp_path / "checkpoint")
    assert resumed.completed_steps == 4
    torch.testing.assert_close(
        train_until(resumed).network.state_dict(),
        train_until(make_trainer(8, target)).network.state_dict(),
    )
    with pytest.raises(ConfigurationError, match="another rate"):
        make_trainer(8, target, rate=0.1).load_checkpoint(tmp_path / "checkpoint")


class NoReads(torch.overrides.TorchFunctionMode):
    """Fails on any call that would synchronize a GPU."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        reads = ("item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "nonzero")
        assert getattr(func, "__name__", "") not in reads
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("target", [None, "stripes"])
def test_an_update_takes_a_large_batch_and_reads_no_value_back(target, monkeypatch):
    settings = Settings(extractors=[make_tiny_extractor(0, side=64)], device="cpu", target=target)
    recipe_class = PatternRecipe if target else Recipe
    trainer = Trainer(settings, recipe_class(steps=4, crop=32, batch=16), PHOTOS)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(trainer._optimizer, "step", lambda rate: None)  # Adam counts on the host.
    with NoReads():
        train_until(trainer)
    assert all(
        weight.grad.any()
        for name, weight in trainer.network.named_parameters()
        if "head" in name and "fine" not in name
    )


def test_it_trains_for_a_gan_and_a_vq_together(tmp_path):
    gan = StarGANv1(models.save_stargan(tmp_path / "g.ckpt", EncoderV1([0] * 5)), side=32)
    vq = VQ(models.save_vq(tmp_path / "vq"), name="mine")
    trainer = Trainer(Settings(extractors=[gan, vq]), Recipe(steps=1, crop=32), PHOTOS)
    assert trainer.run_step().keys() == {"stargan-v1", "mine"}


def test_a_drained_diffusion_model_is_read_at_its_middle_and_at_its_end(tmp_path):
    model = Diffusion(models.save_autoencoder(tmp_path), name="vae", aim="drain", side=64)
    recipe = Recipe(steps=12, crop=32, middle=0.5)
    trainer = Trainer(Settings(extractors=[model]), recipe, PHOTOS)
    assert {tuple(trainer.run_step()) for _ in range(12)} == {(), ("vae",)}


@pytest.mark.parametrize(
    ("options", "architecture"), [([], "masked-grain"), (["--target", "stripes"], "pattern")]
)
def test_the_command_trains_and_resumes(tmp_path, options, architecture):
    (tmp_path / "photos").mkdir()
    make_portrait().save(tmp_path / "photos" / "a.jpg")
    (tmp_path / "photos" / "notes.txt").write_text("not a photo")
    output, vq = tmp_path / "net.safetensors", models.save_vq(tmp_path / "vq")
    command = [
        "train",
        str(tmp_path / "photos"),
        "-o",
        str(output),
        "-e",
        f"vq={vq}",
        "--set",
        "crop",
        "32",
    ]
    assert "after 2 steps" in CliRunner().invoke(main, [*command, *options, "--steps", "2"]).output
    assert "2/3" in CliRunner().invoke(main, [*command, "--steps", "3"]).output
    assert NetworkMetadata.read(output).architecture == architecture
    assert (
        Protector(preset="fast", network=output, extractors=[VQ(vq)])
        .protect_file(make_portrait())
        .data
    )


def test_a_foreign_newer_or_damaged_network_is_refused(tmp_path):
    path, metadata = tmp_path / "net", make_trainer(1).metadata.to_header()["atfs"]
    for header, message in [
        (None, "atfs train"),
        ({"atfs": metadata.replace('"version": 3', '"version": 4')}, "newer atfs-sdk"),
        ({"atfs": metadata}, "damaged"),
    ]:
        save_file({"x": torch.zeros(1)}, path, header)
        with pytest.raises(ConfigurationError, match=message):
            Protector(preset="fast", network=path).protect(make_portrait())


def test_a_recipe_or_network_of_another_architecture_is_rejected(tmp_path):
    with pytest.raises(ConfigurationError, match="needs a PatternRecipe, not a Recipe"):
        Trainer(Settings(extractors=[make_tiny_extractor()], target="stripes"), Recipe(), PHOTOS)
    make_trainer(1, "stripes").save_weights(tmp_path / "net")
    with pytest.raises(ConfigurationError, match="is a pattern network"):
        Trainer(
            Settings(extractors=[make_tiny_extractor()], network=tmp_path / "net"), Recipe(), PHOTOS
        )


@pytest.mark.parametrize(
    "recipe_class, crop, multiple", [(PatternRecipe, 48, 32), (Recipe, 40, 16)]
)
def test_a_crop_that_the_network_cannot_take_is_refused(recipe_class, crop, multiple):
    with pytest.raises(ConfigurationError, match=f"multiple of {multiple}, not {crop}"):
        recipe_class(crop=crop)
