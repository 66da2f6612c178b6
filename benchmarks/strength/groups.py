"""The margins on SD and on a GAN for each self-reported ethnic group."""

from collections import Counter
from dataclasses import dataclass, replace

from benchmarks.common import format_markdown
from benchmarks.strength.comparisons import Comparison
from benchmarks.strength.methods import Method
from benchmarks.strength.photos import Uploads


@dataclass(frozen=True)
class GroupStrength:
    """A row for each group and method, on each group's first portraits by file name."""

    uploads: Uploads
    methods: tuple[Method, ...]
    people_per_group: int

    def measure(self, context):
        counts, groups = Counter(), {}
        for name in self.uploads.names or context.portraits:
            group = context.portraits[name].ethnicity.replace("_", " ")
            counts[group] += 1
            if group and counts[group] <= self.people_per_group:
                groups[name] = group
        uploads = replace(self.uploads, names=tuple(groups))
        for record in Comparison(uploads, self.methods, ("sd", "gan")).measure(context):
            yield record | {"group": groups[record["photo"]]}

    def format_table(self, figures):
        rows, figures = [], figures.sort_values("group", kind="stable")
        for (group, method), members in figures.groupby(["group", "method"], sort=False):
            means = members.groupby("model", sort=False)[["margin", "retoned"]].mean()
            costs = [f"{members[cost].mean():.2f}" for cost in ("blotch", "smooth")]
            cells = [f"{margin:z.1f} ({retoned:z.1f})" for margin, retoned in means.to_numpy()]
            rows.append([group, members.photo.nunique(), method, *costs, *cells])
        header = ["Group", "People", "Method", "Blotch", "Smooth", *figures.model.unique()]
        return format_markdown(header, rows)
