"""The outcome of an evaluation, as a table or as JSON."""

import json
from dataclasses import asdict, dataclass

from schemas.runtime.console import print_table
from trainer.tasks.files import Skip
from trainer.tasks.validation import cut_texts_note


@dataclass(frozen=True)
class Comparison:
    checkpoint: dict[str, float]
    baseline: dict[str, float]
    interval: dict[str, tuple[float, float]]  # of the checkpoint minus the baseline
    models: dict[str, dict[str, str]]  # each one's name, and whether it is zero-shot
    task: str
    split: str
    size: str
    items: int  # scored
    seen_items: int  # whose image, or in a text task whose texts, either model was trained on
    includes_seen: bool
    may_include_seen: bool  # a model of an earlier format does not list the texts that it saw
    truncated_texts: int
    indistinguishable_texts: int  # of those
    precision: str
    skipped: list[Skip]

    def notes(self) -> list[str]:
        notes = [f"{self.task}, {self.split}: {self.size}, in {self.precision}."]
        notes += [f"{role}: {m['name']}, {m['standing']}" for role, m in self.models.items()]
        if len({model["standing"] for model in self.models.values()}) > 1:
            notes.append(
                "The two were not fine-tuned alike, so a difference is no evidence about "
                "pre-training. For that, fine-tune CLIP too and give it as --baseline."
            )
        if self.includes_seen:
            notes.append(
                f"NOT A CLEAN RESULT: {self.seen_items:,} of the {self.items:,} items are "
                "ones that a model was trained on."
            )
        elif self.seen_items:
            notes.append(
                f"Scored {self.items:,} items, and left out {self.seen_items:,} that a "
                "model was trained on. This is not the official set; --include-seen scores that."
            )
        if self.may_include_seen:
            notes.append(
                "NOT KNOWN TO BE CLEAN: a model was fine-tuned on texts before 0.4.0, and does not "
                "list them."
            )
        if self.skipped:
            notes.append(f"Skipped {len(self.skipped):,} items or files. --json lists them.")
        if note := cut_texts_note(self.truncated_texts, self.indistinguishable_texts):
            notes.append(note)
        return notes

    def rows(self) -> list[list[str]]:
        rows = [["metric", "checkpoint", "baseline", "difference", "paired 95% interval"]]
        for name, ours in self.checkpoint.items():
            theirs, (low, high) = self.baseline[name], self.interval[name]
            figures = [f"{ours:.2f}", f"{theirs:.2f}", f"{ours - theirs:+.2f}"]
            rows.append([name, *figures, f"{low:+.2f} to {high:+.2f}"])
        return rows

    def print(self, as_json: bool) -> None:
        if as_json:
            print(json.dumps(asdict(self) | {"skipped": [skip._asdict() for skip in self.skipped]}))
            return
        print("\n".join(self.notes()))
        if self.checkpoint:
            header, *rows = self.rows()
            print_table(header, rows)
