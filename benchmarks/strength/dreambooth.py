"""Fine-tuning a diffusion model on one person's photos, and scoring its samples."""

from dataclasses import dataclass

import torch
from torch.nn import functional as F

from atfs_sdk.evaluate.distortions import downscale_image
from benchmarks.common import format_markdown
from benchmarks.strength.baselines import to_device_tensor
from benchmarks.strength.methods import Method
from benchmarks.strength.models import load_pipeline
from benchmarks.strength.photos import Uploads, decode_image

PROMPT = "a photo of sks person"


@dataclass(frozen=True)
class FineTuning:
    """DreamBooth on each portrait: the FID from the clean portraits to all of its samples."""

    uploads: Uploads
    methods: tuple[Method, ...]
    updates: int = 800
    sample_count: int = 100

    def measure(self, context):
        if not context.pipeline:
            raise SystemExit("Fine-tuning needs Stable Diffusion 1.x as --pipeline.")
        uploads = context.load_uploads(self.uploads).values()
        sets = {"clean": uploads}
        sets |= {
            method.name: [context.run_method(method, file)[0] for file in uploads]
            for method in self.methods
        }
        for name, files in sets.items():
            generated = []
            for photo in (
                downscale_image(decode_image(file), self.uploads.side, 8) for file in files
            ):
                generated += run_dreambooth(
                    context.pipeline, [photo], self.updates, self.sample_count
                )
            yield {"method": name, "fid": compute_fid(list(map(decode_image, uploads)), generated)}

    def format_table(self, figures):
        rows = [[row.method, f"{row.fid:.1f}"] for row in figures.itertuples()]
        return format_markdown(["Trained on", "FID"], rows)


def run_dreambooth(source, photos, updates, count, rate=5e-6, steps=50):
    """Fine-tune the denoiser on `photos`, with no prior preservation, and sample `count` images."""
    from diffusers import DDPMScheduler, StableDiffusionPipeline

    torch.manual_seed(0)
    pipeline = load_pipeline(StableDiffusionPipeline, source)
    scheduler, unet = DDPMScheduler.from_config(pipeline.scheduler.config), pipeline.unet
    with torch.no_grad():
        text = pipeline.encode_prompt(PROMPT, unet.device, 1, False)[0]
        posteriors = [
            pipeline.vae.encode(to_device_tensor(photo) * 2 - 1).latent_dist for photo in photos
        ]
    optimizer = torch.optim.AdamW(unet.requires_grad_().parameters(), rate)
    for update in range(updates):
        latents = posteriors[update % len(photos)].sample() * pipeline.vae.config.scaling_factor
        noise = torch.randn_like(latents)
        time = torch.randint(scheduler.config.num_train_timesteps, (1,), device=unet.device)
        predicts_noise = scheduler.config.prediction_type == "epsilon"
        expected = noise if predicts_noise else scheduler.get_velocity(latents, noise, time)
        optimizer.zero_grad()
        F.mse_loss(
            unet(scheduler.add_noise(latents, noise, time), time, text).sample, expected
        ).backward()
        optimizer.step()
    seed, (width, height) = torch.Generator().manual_seed(0), photos[0].size
    options = {"height": height, "width": width, "num_inference_steps": steps, "generator": seed}
    return [pipeline(PROMPT, **options).images[0] for _ in range(count)]


def compute_fid(real, generated, features=2048):
    """By default on Inception, which torchmetrics takes from torch-fidelity. Higher is further."""
    from torchmetrics.image.fid import FrechetInceptionDistance

    metric = FrechetInceptionDistance(features, normalize=True)
    for images, is_real in [(real, True), (generated, False)]:
        for image in images:
            metric.update(to_device_tensor(image).cpu(), is_real)
    return float(metric.compute())
