"""How often `atfs verify` passes what a method makes."""

from dataclasses import dataclass
from itertools import product

from atfs_sdk.evaluate import verify
from benchmarks.common import format_markdown
from benchmarks.strength.methods import Method
from benchmarks.strength.photos import Uploads


@dataclass(frozen=True)
class PassRate:
    """The verdicts of `atfs verify --quick`."""

    uploads: Uploads
    methods: tuple[Method, ...]

    def measure(self, context):
        for method, (name, upload) in product(
            self.methods, context.load_uploads(self.uploads).items()
        ):
            verdict = verify(upload, context.run_method(method, upload)[0], models=["sd"], after=[])
            yield {
                "method": method.name,
                "photo": name,
                "passed": verdict.passed,
                "fragile": verdict.fragile,
                "margin": verdict.comparisons[0].margin,
                "smaller": verdict.downscaled and verdict.downscaled.margin,
                **verdict.visibility._asdict(),
            }

    def format_table(self, figures):
        rows = [
            [
                method,
                f"{group.blotch.mean():.2f}",
                f"{group.passed.sum()} of {len(group)}",
                group.fragile.sum(),
                ", ".join(f"{margin:z.1f}" for margin in group.margin),
            ]
            for method, group in figures.groupby("method", sort=False)
        ]
        return format_markdown(
            ["Method", "Blotch", "Pass", "Of those, fragile", "Each margin"], rows
        )
