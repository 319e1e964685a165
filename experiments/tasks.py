"""Fine-tune and score every task family on small real samples, and print a Markdown table.

Each starts from plain CLIP and is scored beside it. Example:

    KCLIP_REAL_DATA=samples python -m experiments.tasks --only SST-2
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tyro

from experiments.commands import evaluate, print_header, print_row, run, samples_folder
from trainer.config.tasks import TaskData, TaskName
from trainer.engine.ranks import World
from trainer.inference.matching import MatchResult
from trainer.tasks.base import task_class


class Trial(NamedTuple):
    task: TaskName
    data: str
    steps: int
    batch_size: int
    images: str | None = None
    training_split: str = "train"
    scored_split: str | None = None  # by default, the one that papers report


TRIALS = {
    "SST-2": Trial("glue", "glue/SST-2", 90, 32),
    "Flickr30K": Trial("retrieval", "flickr", 12, 16),
    "Imagenette": Trial("classification", "classification", 12, 16),
    "VQAv2": Trial("vqa", "vqa", 15, 16, "coco"),
    "SNLI-VE": Trial("entailment", "snli_ve", 15, 16, "flickr", "dev", "test"),
    "CoLA": Trial("glue", "glue/CoLA", 20, 32),
    "STS-B": Trial("glue", "glue/STS-B", 12, 16),
    "MRPC": Trial("glue", "glue/MRPC", 10, 16),
    "QQP": Trial("glue", "glue/QQP", 10, 16),
    "MNLI": Trial("glue", "glue/MNLI", 10, 16, scored_split="heldout_from_train"),
    "QNLI": Trial("glue", "glue/QNLI", 10, 16),
    "RTE": Trial("glue", "glue/RTE", 10, 16),
}


def split_vqa_by_image(source: Path, output: Path) -> Path:
    """Splits val anew, so that three of its four images train: the sample's train is too small."""
    output.mkdir()
    for kind, name in (("questions", "v2_OpenEnded_mscoco"), ("annotations", "v2_mscoco")):
        rows = json.loads((source / f"{name}_val2014_{kind}.json").read_text())[kind]
        val = set(sorted({row["image_id"] for row in rows})[::4])
        for part in ("train2014", "val2014"):
            chosen = [row for row in rows if (row["image_id"] in val) == (part == "val2014")]
            (output / f"{name}_{part}_{kind}.json").write_text(json.dumps({kind: chosen}))
    return output


def trivial_scores(name: TaskName, data: TaskData) -> dict[str, float]:
    """Returns the scores of always giving the commonest answer, or chance for retrieval."""
    task = task_class(name)(data, training=False, world=World(torch.device("cpu")))
    matchings, ones = task.matchings(), np.ones(len(task.examples))
    if matchings[0].kind == "gallery":
        chance = 100 / len(matchings[0].candidates)
        return {"image_to_text_r1": chance, "text_to_image_r1": chance}
    right = matchings[0].right
    counts = np.bincount([n for credits in right for n in credits])
    best = np.flatnonzero(counts == counts.max())[-1]  # of a tie, the class that F1 counts
    ranks = np.array([1 if best in credits else np.inf for credits in right])
    metrics = task.metrics([MatchResult(ranks, np.full((len(right), 1), best), ones)])
    return {
        metric: task.scale * value(ones) for metric, value in metrics.items() if metric != "top5"
    }


def run_trial(name: str, trial: Trial, scratch: Path) -> None:
    """Fine-tunes and scores one task, and prints a row for each of its metrics."""
    data = samples_folder() / trial.data
    if trial.task == "vqa":
        data = split_vqa_by_image(data, scratch / "vqa")
    images = str(samples_folder() / trial.images) if trial.images else None
    flags = [f"--data={data}", "--precision=fp32"]
    if images:
        flags.append(f"--images={images}")
    model = scratch / "run"
    recipe = f"--steps={trial.steps}", f"--batch-size={trial.batch_size}"
    training = f"--split={trial.training_split}", f"--output={model}"
    run("trainer.finetune", trial.task, *flags, *recipe, *training)
    if trial.scored_split:
        flags.append(f"--split={trial.scored_split}")
    result = evaluate(trial.task, *flags, f"--checkpoint={model}")
    shutil.rmtree(model)

    scored_data = TaskData(str(data), images, trial.scored_split)
    for metric, trivial in trivial_scores(trial.task, scored_data).items():
        low, high = result["interval"][metric]
        scores = trivial, result["baseline"][metric], result["checkpoint"][metric]
        print_row(
            name,
            f"{trial.steps} x {trial.batch_size}",
            f"{result['items']:,}",
            metric,
            *(f"{score:.1f}" for score in scores),
            f"{low:+.1f} to {high:+.1f}",
        )


def main(only: tuple[str, ...] = tuple(TRIALS)) -> None:
    """
    Args:
        only: The data sets to run.
    """
    scores = "Majority or chance", "CLIP", "Fine-tuned", "Gain"
    print_header("Data", "Steps x batch", "Items", "Metric", *scores)
    with tempfile.TemporaryDirectory() as scratch:
        for name in only:
            run_trial(name, TRIALS[name], Path(scratch))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
