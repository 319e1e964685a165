"""Turns any task's scores into numbers with intervals, as tables or as JSON."""

from typing import Any

import numpy as np

from schemas.runtime.console import print_table
from trainer.evaluation.intervals import paired_intervals
from trainer.tasks.base import Scores, Task


class Summary:
    """The values and bootstrap intervals of a task's scores, on the task's scale."""

    def __init__(self, scores: Scores, task: Task) -> None:
        self._scores = scores
        self._task = task
        self.items = len(scores.clusters)
        weights = np.ones(self.items)
        self.values = {  # by role, then by metric
            role: {name: task.scale * metric(weights) for name, metric in metrics.items()}
            for role, metrics in scores.metrics.items()
        }
        self.intervals = {  # of the checkpoint minus each other role
            role: paired_intervals(
                scores.metrics["checkpoint"], metrics, scores.clusters, task.scale
            )
            for role, metrics in scores.metrics.items()
            if scores.has_intervals and role != "checkpoint"
        }
        self.subsets = {name: Summary(subset, task) for name, subset in scores.subsets.items()}

    def to_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = {**self.values, "items": self.items, **self._scores.counts}
        for role, intervals in self.intervals.items():
            fields["interval" if role == "baseline" else f"{role}_interval"] = intervals
        if self.subsets:
            subsets = {name: subset.to_json() for name, subset in self.subsets.items()}
            fields[f"{self._scores.divided_by}s"] = subsets
        return fields

    def table(self) -> list[list[str]]:
        """Returns a header, and a row for each metric that compares the checkpoint with others."""
        header = ["metric", "checkpoint"]
        rows = {name: [name, self._format(v)] for name, v in self.values["checkpoint"].items()}
        for role, intervals in self.intervals.items():
            header += [role, "difference", "paired 95% interval"]
            for name, value in self.values[role].items():
                difference = self._format(self.values["checkpoint"][name] - value, sign="+")
                interval = " to ".join(self._format(end, sign="+") for end in intervals[name])
                rows[name] += [self._format(value), difference, interval]
        return [header, *rows.values()]

    def print(self) -> None:
        """Prints the table. Subsets with intervals get tables of their own in its place."""
        if any(subset.intervals for subset in self.subsets.values()):
            for name, subset in self.subsets.items():
                counts = {self._task.unit: subset.items, **subset._scores.counts}
                print(f"\n{name}: {', '.join(f'{n:,} {unit}' for unit, n in counts.items())}")
                subset.print()
        elif self.values["checkpoint"]:  # a split without labels has no metrics
            header, *rows = self.table()
            print_table(header, rows)
            if self.subsets:
                self._print_subset_rows()

    def _print_subset_rows(self) -> None:
        """Prints the first metric of each subset, the largest subset first."""
        metric = next(iter(self.values["checkpoint"]))
        rows = [
            [name, subset.items, *(self._format(v[metric]) for v in subset.values.values())]
            for name, subset in sorted(self.subsets.items(), key=lambda item: -item[1].items)
        ]
        print()
        print_table([f"{metric} by {self._scores.divided_by}", self._task.unit, *self.values], rows)

    def _format(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}.{self._task.decimals}f}"
