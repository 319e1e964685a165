"""Does a real graph teach real CLIP, and does CLIP keep what it knew? Prints a Markdown table.

It builds the graph, trains with frozen towers and the small fusion, and scores. Example:

    KCLIP_REAL_DATA=samples python -m experiments.knowledge ckbc+coco --output out/knowledge
"""

from pathlib import Path
from typing import Literal, NamedTuple

import tyro

from experiments.commands import evaluate, print_header, print_row, run, samples_folder


class Experiment(NamedTuple):
    graph: str  # a folder of the samples
    steps: int
    build_flags: tuple[str, ...] = ()
    with_coco: bool = False
    ranks_heads: bool = False  # as published figures on WN18RR do


RELATION_FIRST = ("--columns", "relation", "head", "tail")
EXPERIMENTS = {
    "ckbc+coco": Experiment("conceptnet/ckbc_100k", 1000, RELATION_FIRST, with_coco=True),
    "ckbc": Experiment("conceptnet/ckbc_100k", 750, RELATION_FIRST),
    "wn18rr": Experiment("wn18rr", 1500, ranks_heads=True),
}
RECIPE = ["--freeze=both", "--fusion=small", "--batch-size=256", "--precision=fp32"]
# Each task with its folder of the samples, and the metrics to show.
ZERO_SHOT_TASKS = [
    ("retrieval", "flickr", ("image_to_text_r1", "text_to_image_r1")),
    ("classification", "classification", ("top1",)),
]


def build_and_train(experiment: Experiment, shards: Path, model: Path, seed: int) -> None:
    samples = samples_folder()
    inputs = [f"--graph={samples / experiment.graph}", *experiment.build_flags]
    if experiment.with_coco:
        inputs += [f"--input={samples}", "--sources=coco"]
    if not (shards / "manifest.json").exists():
        run("pipeline.build", *inputs, f"--output={shards}")
    recipe = [*RECIPE, f"--steps={experiment.steps}", f"--seed={seed}"]
    if experiment.ranks_heads:
        recipe.append("--reverse")
    run("trainer.train", f"--shards={shards}", f"--output={model}", *recipe)


def print_link_prediction(experiment: Experiment, shards: Path, model: Path, split: str) -> None:
    heads = ["--heads"] if experiment.ranks_heads else []
    result = evaluate(
        "links", f"--data={shards}", f"--split={split}", f"--checkpoint={model}", *heads
    )
    for metric in result["checkpoint"]:
        scores = [f"{result[role][metric]:.4f}" for role in ("checkpoint", "baseline", "frequency")]
        intervals = [result[key][metric] for key in ("interval", "frequency_interval")]
        print_row(metric, *scores, *(f"{low:+.4f} to {high:+.4f}" for low, high in intervals))


def print_zero_shot(model: Path) -> None:
    for task, folder, metrics in ZERO_SHOT_TASKS:
        data = samples_folder() / folder
        result = evaluate(task, f"--data={data}", "--split=all", f"--checkpoint={model}")
        for metric in metrics:
            scores = [f"{result[role][metric]:.2f}" for role in ("checkpoint", "baseline")]
            low, high = result["interval"][metric]
            print_row(f"{metric}, {result['size']}", *scores, "", f"{low:+.2f} to {high:+.2f}", "")


def main(
    name: Literal["ckbc+coco", "ckbc", "wn18rr"],
    /,
    output: Path,
    split: Literal["dev", "test"] = "test",
    seed: int = 0,
) -> None:
    """
    Args:
        name: What to train on.
        output: The folder for the shards and the run. Finished ones are used again.
        split: The graph's split to score. Tune on dev.
        seed: The training's seed. The held-out triplets are always those of seed 0.
    """
    experiment = EXPERIMENTS[name]
    shards, model = output / name, output / f"{name}-{seed}"
    build_and_train(experiment, shards, model, seed)
    print_header(
        f"{name}, {split}", "Ours", "CLIP", "Frequency", "Gain on CLIP", "Gain on frequency"
    )
    print_link_prediction(experiment, shards, model, split)
    if name != "wn18rr":
        print_zero_shot(model)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
