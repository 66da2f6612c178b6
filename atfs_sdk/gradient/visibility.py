"""Filters, and measures of a perturbation's visibility. Perturbations are in units of epsilon."""

import torch
from torch import Tensor
from torch.nn import functional as F

_LOW_PASS_SIGMA = 1.5  # in pixels. It removes grain, but not bands.
_PATCH_SIDE = 16
_FILM_BAND_SIGMAS, _FILM_WINDOW_SIGMA = (0.55, 0.9), 6  # as the sigmas of blurs, in pixels
_RESAMPLING_KERNEL = (0.022, -0.068, 0.1, 0.892, 0.1, -0.068, 0.022)


def blur(tensor: Tensor, sigma: float, padding_mode: str = "replicate") -> Tensor:
    """Apply a Gaussian blur. `padding_mode` is a mode of `torch.nn.functional.pad`."""
    radius = round(2.7 * sigma)
    offsets = torch.arange(-radius, radius + 1, device=tensor.device)
    return _apply_separable_filter(tensor, (-0.5 * (offsets / sigma) ** 2).softmax(0), padding_mode)


def simulate_resampling(tensor: Tensor) -> Tensor:
    """Approximate a Lanczos upscale and a downscale back, as by a screen or an editor."""
    return _apply_separable_filter(tensor, tensor.new_tensor(_RESAMPLING_KERNEL), "replicate")


def _apply_separable_filter(tensor: Tensor, kernel: Tensor, padding_mode: str) -> Tensor:
    radius, channels = len(kernel) // 2, int(tensor.shape[1])
    kernel = kernel.expand(channels, 1, 1, -1)
    filtered_rows = F.conv2d(F.pad(tensor, (radius,) * 4, padding_mode), kernel, groups=channels)
    return F.conv2d(filtered_rows, kernel.transpose(2, 3), groups=channels)


def apply_low_pass(perturbation: Tensor, scale: float = 1.0) -> Tensor:
    """Return the part that shows as bands and blotches. A screen shows `scale` pixels as one."""
    return blur(perturbation, _LOW_PASS_SIGMA * scale)


def compute_film_correlation(perturbation: Tensor, noise: Tensor) -> Tensor:
    """Return the local correlation of `perturbation` with film grain made from white `noise`.

    Film grain has no structure, so a value near 1 excludes any visible pattern.
    """
    film, (finest, coarsest) = noise, _FILM_BAND_SIGMAS
    for _ in range(2):
        film = blur(film, finest) - blur(film, coarsest)
    film = film / film.std()
    products = torch.cat([perturbation * film, perturbation.square(), film.square()], 1)
    covariance, perturbation_power, film_power = blur(products, _FILM_WINDOW_SIGMA).chunk(3, 1)
    return covariance * torch.rsqrt(perturbation_power * film_power + 1e-6)


def compute_spectral_penalties(perturbation: Tensor, texture_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the peakiness and the anisotropy of the local spectra, both near 0 for white noise.

    Peakiness measures lines and lattices, and anisotropy a dominant direction. Textured areas hide
    both, so they have less weight.
    """
    side, stride = _PATCH_SIDE, _PATCH_SIDE // 2
    window = torch.hann_window(side + 2, periodic=False, device=perturbation.device)[1:-1].sqrt()
    patches = perturbation.unfold(2, side, stride).unfold(3, side, stride)
    coefficients = torch.fft.fft2(patches * window * window[:, None])
    spectra = torch.view_as_real(coefficients).square().sum(-1)
    spectra = spectra / spectra.mean((-2, -1), keepdim=True)
    weights = 1 - 0.4 * F.avg_pool2d(texture_mask, side, stride)
    peakiness = ((spectra.square().mean((-2, -1)) / 2).log() * weights).mean()
    mean_spectrum = (spectra * weights[..., None, None]).mean((0, 1, 2, 3))
    frequencies = torch.fft.fftfreq(side, 1 / side, device=perturbation.device)
    radii = torch.hypot(frequencies[:, None], frequencies).flatten()
    same_radius = (-4 * (radii[:, None] - radii).square()).softmax(1)
    isotropic = (same_radius @ mean_spectrum.flatten()).view_as(mean_spectrum)
    return peakiness, (mean_spectrum - isotropic).square().mean() / isotropic.square().mean()


def compute_blockiness(perturbation: Tensor) -> Tensor:
    """Return how neighbor differences vary with the phase in a 2 by 2 cell. H and W are even."""
    differences = torch.cat(
        [perturbation.diff(dim=2)[..., 1:], perturbation.diff(dim=3)[..., 1:, :]], 1
    )
    power_by_phase = F.pixel_unshuffle(differences[..., 1:, 1:], 2).square().mean((0, 2, 3))
    return power_by_phase.log().var()
