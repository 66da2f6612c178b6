"""The paper's central claim: that a shared target aligns the gradients of different models."""

from dataclasses import dataclass
from itertools import combinations, product

import torch

from benchmarks.common import format_markdown
from benchmarks.strength import baselines
from benchmarks.strength.methods import (
    Method,
    create_native_losses,
    create_separate_target_losses,
    create_shared_target_losses,
)
from benchmarks.strength.photos import Uploads, decode_image

_LOSSES = {
    "shared target": create_shared_target_losses,
    "separate targets": create_separate_target_losses,
    "own losses": create_native_losses,
}


@dataclass(frozen=True)
class Alignment:
    """The cosine between two models' gradients, at each method's output.

    The clean photo will not do, because an output's error has no gradient there.
    """

    uploads: Uploads
    methods: tuple[Method, ...]
    models: tuple[str, ...]

    def measure(self, context):
        models = [context.get_model(role) for role in self.models]
        uploads = context.load_uploads(self.uploads)
        for method, (losses, build), name in product(self.methods, _LOSSES.items(), uploads):
            point = baselines.to_device_tensor(
                decode_image(context.run_method(method, uploads[name])[0])
            )
            torch.manual_seed(0)
            gradients = {
                model.name: loss(point, 0).flatten().double()
                for model, loss in zip(
                    models,
                    build(models, baselines.to_device_tensor(decode_image(uploads[name]))),
                    strict=True,
                )
            }
            for first, second in combinations(gradients, 2):
                cosine = float(torch.cosine_similarity(gradients[first], gradients[second], 0))
                names = {"at": method.name, "losses": losses, "pair": f"{first} and {second}"}
                yield names | {"photo": name, "cosine": cosine}

    def format_table(self, figures):
        means = figures.pivot_table("cosine", ["at", "losses"], "pair", sort=False)
        rows = [[*names, *(f"{cosine:z.3f}" for cosine in row)] for names, row in means.iterrows()]
        return format_markdown(["At the output of", "Losses", *means.columns], rows)
