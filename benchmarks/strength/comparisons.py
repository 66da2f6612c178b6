"""Methods beside noise, by the models' outputs and by visibility."""

from dataclasses import dataclass
from itertools import product

from atfs_sdk.evaluate.distortions import add_noise
from atfs_sdk.evaluate.metrics import compute_tone_matched_psnr, measure_similarity
from atfs_sdk.evaluate.visibility import measure_visibility
from benchmarks.common import format_markdown
from benchmarks.strength.methods import Method
from benchmarks.strength.photos import Uploads, decode_image
from benchmarks.strength.scenarios import DIRECT, Scenario

_COLUMN_TITLES = {"method": "Method", "against": "Aimed at", "steps": "Steps", "levels": "Levels"}


@dataclass(frozen=True)
class Comparison:
    """A row for each method and scenario, and a column for each model, given by its role.

    `shows` adds the column "growth" or "seconds", or a second table of "ms_ssim".
    """

    uploads: Uploads
    methods: tuple[Method, ...]
    models: tuple[str, ...] = ("sd",)
    scenarios: tuple[Scenario, ...] = (DIRECT,)
    shows: tuple[str, ...] = ()

    def cache_controls(self, context):
        """Run the models on the clean and noisy photos ahead of time."""
        epsilon_levels = {method.levels for method in self.methods}
        for scenario, upload, levels in product(
            self.scenarios, context.load_uploads(self.uploads).values(), epsilon_levels
        ):
            controls = scenario.create_controls(context, decode_image(upload), levels)
            for role, photo in product(self._get_roles(context), controls):
                context.get_cached_output(role, photo)

    def measure(self, context):
        for method, (name, upload) in product(
            self.methods, context.load_uploads(self.uploads).items()
        ):
            output_file, seconds = context.run_method(method, upload)
            original, protected = decode_image(upload), decode_image(output_file)
            row = vars(method) | {
                "against": ", ".join(context.get_model(role).name for role in method.against)
            }
            row = {"method": row.pop("name"), **row, "photo": name}
            costs = measure_visibility(original, protected)._asdict() | {"seconds": seconds}
            costs["growth"] = len(output_file) / len(upload)
            for scenario in self.scenarios:
                clean, noisy = scenario.create_controls(context, original, method.levels)
                attacked = scenario.apply(context, method, protected)
                noise = measure_visibility(clean, add_noise(clean, method.levels))
                for role in self._get_roles(context):
                    figures = _compute_scores(context, role, clean, noisy, attacked) | costs
                    figures |= {"noise_blotch": noise.blotch, "noise_smooth": noise.smooth}
                    yield (
                        row
                        | {"view": scenario.name, "model": context.get_model(role).name}
                        | figures
                    )

    def _get_roles(self, context):
        return (*self.models, "sdedit") if context.pipeline else self.models

    def format_table(self, figures):
        figures = figures.fillna({"steps": 0}).astype({"steps": int})
        tables = [self._format_margins(figures)]
        if "ms_ssim" in self.shows:
            tables += ["MS-SSIM of the same outputs:", _format_metric(figures, "ms_ssim", "{:.3f}")]
        if "il_niqe" in figures:
            tables += ["IL-NIQE of the same outputs:", _format_metric(figures, "il_niqe", "{:.1f}")]
        return "\n\n".join(tables)

    def _format_margins(self, figures):
        keys, models = _get_row_keys(figures), list(figures.model.unique())
        costs = [
            "blotch",
            "smooth",
            *(column for column in ("growth", "seconds") if column in self.shows),
        ]
        rows = []
        for names, noise in _generate_noise_rows(figures, keys):
            cells = [f"*{psnr:.1f} dB*" for psnr in _group_by_model(noise).noise_psnr.mean()]
            cost_cells = [f"{noise.noise_blotch.mean():.2f}", f"{noise.noise_smooth.mean():.2f}"]
            rows.append([*names, *cost_cells, *[""] * len(costs[2:]), *cells, ""])
        for names, group in figures.groupby(keys, sort=False):
            means = _group_by_model(group)[["margin", "retoned"]].mean()
            cells = [f"{margin:z.1f} ({retoned:z.1f})" for margin, retoned in means.to_numpy()]
            first = group.margin[group.model == models[0]]
            span = f"{first.min():z.1f} to {first.max():z.1f}"
            cost_cells = [
                f"{group[cost].mean():.{1 if cost == 'seconds' else 2}f}" for cost in costs
            ]
            rows.append([*(name or "" for name in names), *cost_cells, *cells, span])
        header = [*map(_get_column_title, keys), *map(str.capitalize, costs), *models]
        return format_markdown([*header, f"{models[0]} by photo"], rows)


def _compute_scores(context, role, clean, noisy, attacked):
    reference_output = context.get_cached_output(role, clean)
    control = context.get_cached_output(role, noisy)
    output = context.get_model(role).edit(attacked)
    protected_similarity = measure_similarity(reference_output, output)
    noise = measure_similarity(reference_output, control)
    figures = {
        **protected_similarity._asdict(),
        "noise_ms_ssim": noise.ms_ssim,
        "noise_psnr": noise.psnr,
        "margin": noise.psnr - protected_similarity.psnr,
        "retoned": compute_tone_matched_psnr(reference_output, control)
        - compute_tone_matched_psnr(reference_output, output),
    }
    if context.il_niqe:
        figures |= {
            "il_niqe": context.compute_il_niqe(output),
            "noise_il_niqe": context.compute_il_niqe(control),
        }
    return figures


def _get_row_keys(figures):
    """The columns that tell rows apart, or that say what the steps were."""
    stepped = ["against", "steps"] if figures.steps.any() else []
    varied = [key for key in ("levels", "view") if figures[key].nunique() > 1]
    return ["method", *stepped, *varied]


def _get_column_title(key):
    return _COLUMN_TITLES.get(key, "After")


def _group_by_model(figures):
    return figures.groupby("model", sort=False)


def _generate_noise_rows(figures, keys):
    """The noise in the first scenario, for each epsilon."""
    for levels, noise in figures[figures.view == figures.view.iloc[0]].groupby("levels"):
        names = {"method": "noise", "levels": levels, "view": noise.view.iloc[0]}
        yield [names.get(key, "") for key in keys], noise


def _format_metric(figures, measure, style):
    keys = _get_row_keys(figures)
    groups = [
        (names, noise, f"noise_{measure}") for names, noise in _generate_noise_rows(figures, keys)
    ]
    groups += [(names, group, measure) for names, group in figures.groupby(keys, sort=False)]
    rows = [
        [*(name or "" for name in names), *map(style.format, _group_by_model(group)[column].mean())]
        for names, group, column in groups
    ]
    return format_markdown([*map(_get_column_title, keys), *figures.model.unique()], rows)
