"""Published methods, written from their descriptions, at this project's epsilon.

A *loss* here maps pixels in [0, 1] and a step's index to the gradient of what it minimizes.
"""

from dataclasses import dataclass
from itertools import permutations

import torch
from torch import nn

from atfs_sdk.evaluate.metrics import to_image, to_tensor
from atfs_sdk.extractors import NAMED, Diffusion
from atfs_sdk.geometry.shapes import get_shape
from atfs_sdk.geometry.targets import create_target_image
from atfs_sdk.gradient.backends import load_backend
from atfs_sdk.gradient.device import resolve_device
from atfs_sdk.gradient.pgd import normalize_l2
from atfs_sdk.gradient.resample import resize


class _Sample(nn.Module):
    def forward(self, moments):
        mean, log_variance = moments.float().chunk(2, 1)
        return mean + (log_variance.clamp(-30, 20) / 2).exp() * torch.randn_like(mean)


@dataclass(frozen=True)
class Sampled(Diffusion):
    """Latents drawn from the posterior, as Mist reads them."""

    def load(self):
        vae = self.load_autoencoder()
        return nn.Sequential(vae.encoder, vae.quant_conv, _Sample())


SAMPLED_SD = Sampled(NAMED["sd"].source, revision=NAMED["sd"].revision, name="sampled-sd")


def to_device_tensor(photo):
    return to_tensor(photo).to(resolve_device(None))


def create_feature_loss(extractor, clean, target):
    """The squared distance to a named target's features, or to zero, after the editor's resize."""
    backend = load_backend(extractor, "torch", "auto", clean.device)
    size, reference = extractor.compute_resize_crop(get_shape(clean)).shape, clean.new_zeros(())
    if target:
        reference = backend.extract_features(
            torch.from_numpy(create_target_image(target, size)).to(clean.device)
        )

    def compute_gradient(x, step):
        x = x.detach().requires_grad_()
        resized = resize(x, size)
        return torch.autograd.grad(resized, x, backend.compute_gradient(resized, reference)[1])[0]

    return compute_gradient


def create_output_loss(outputs, clean):
    """The negated squared error of a model's output. `outputs` are its edits, taken in turn."""
    with torch.no_grad():
        reference_outputs = [output(clean) for output in outputs]

    def compute_gradient(x, step):
        x, index = x.detach().requires_grad_(), step % len(outputs)
        return torch.autograd.grad(
            -(outputs[index](x) - reference_outputs[index]).square().sum(), x
        )[0]

    return compute_gradient


def sum_normalized(gradients):
    return sum(map(normalize_l2, gradients))


def combine_pcgrad(gradients):
    """The sum, minus each gradient's projection on every other that it conflicts with."""
    projected = list(gradients)
    for first, second in permutations(range(len(gradients)), 2):
        conflicting = gradients[second]
        overlap = (projected[first] * conflicting).sum().clamp(max=0) / (
            conflicting.square().sum() + 1e-30
        )
        projected[first] = projected[first] - overlap * conflicting
    return sum(projected)


def run_sign_descent(clean, losses, levels, step_sizes, combine=sum, random_start=True):
    """Take sign steps of `step_sizes`, in levels."""
    epsilon = levels / 255
    start = torch.rand(clean.shape, generator=torch.Generator().manual_seed(0)).to(clean)
    delta = (start * 2 - 1) * epsilon * random_start
    for step, step_size in enumerate(step_sizes):
        direction = combine([loss(clean + delta, step) for loss in losses]).sign()
        delta = (delta - step_size / 255 * direction).clamp(-epsilon, epsilon)
        delta = (clean + delta).clamp(0, 1) - clean
    return to_image(clean + delta)


def run_photoguard(photo, steps=100, levels=6, loss=None):
    """The encoder attack: a random start, then falling sign steps toward zero latents.

    It runs on our kernels, unless it is given the `loss`.
    """
    clean = to_device_tensor(photo)
    step_sizes = torch.linspace(levels / 3, levels / 300, steps).tolist()
    return run_sign_descent(
        clean, [loss or create_feature_loss(NAMED["sd"], clean, None)], levels, step_sizes
    )


def run_anti_forgery(photo, outputs, steps=100, levels=None):
    """Adam on Lab's a and b. With no `levels` it is as published, and has no bound in RGB."""
    from kornia.color import lab_to_rgb, rgb_to_lab

    torch.manual_seed(0)
    clean = to_device_tensor(photo)
    context, loss = rgb_to_lab(clean), create_output_loss(outputs, clean)
    chroma = (1e-4 * torch.randn_like(context[:, 1:])).requires_grad_()
    adam = torch.optim.Adam([chroma], 1e-4)

    def apply_chroma():
        shifted = torch.cat([context[:, :1], context[:, 1:] + 110 * chroma.clamp(-0.05, 0.05)], 1)
        x = lab_to_rgb(shifted)
        return x if levels is None else clean + (x - clean).clamp(-levels / 255, levels / 255)

    for step in range(steps):
        adam.zero_grad()
        x = apply_chroma()
        x.backward(loss(x, step))
        adam.step()
    return to_image(apply_chroma())
