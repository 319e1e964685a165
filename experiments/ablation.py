"""Which losses teach negation, colour, size and position? Prints a Markdown table.

A tiny CLIP is trained on the pairs of a synthetic world. Each arm goes on from it for equal steps,
as pre-training goes on from OpenAI's. Example:

    python -m experiments.ablation --output out/ablation
"""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import tyro
from PIL import Image
from scipy import stats

from experiments.commands import print_header, print_row, run
from experiments.shape_pairs import PROBES, Novelty, ProbeQuestion, questions, write_shape_pairs
from trainer.api import load

BUILDS = {"pairs": ["--sources", "coco"], "graphs": [], "phrases": ["--hard-negatives"]}
# Each arm's build, and then its flags.
ARMS = {
    "pairs alone": ("pairs", "--e2r-weight=0", "--g2e-weight=0"),
    "+ E2E on the graphs": ("graphs", "--e2r-weight=0", "--g2e-weight=0"),
    "+ E2R": ("graphs", "--g2e-weight=0"),
    "+ G2E": ("graphs",),
    "+ hard negatives": ("phrases",),
    "the same without G2E": ("phrases", "--g2e-weight=0"),
}
# KD is off, since the tiny backbone's teacher has random weights and so nothing to teach.
RECIPE = ["--backbone=tiny", "--batch-size=48", "--tower-lr=7e-4", "--kd-weight=0"]
IMAGES, QUESTIONS = 3000, 1000


def accuracy(checkpoint: Path, asked: list[ProbeQuestion]) -> float:
    """Returns the percentage of images that are nearer to their true text than to the false."""
    model = load(checkpoint)
    images = model.embed_images([Image.open(io.BytesIO(q.scene.jpeg())) for q in asked])
    true = model.embed_texts([question.true for question in asked])
    false = model.embed_texts([question.false for question in asked])
    return 100 * ((true - false) * images).sum(1).gt(0).float().mean().item()


def with_interval(values: np.ndarray) -> str:
    """Returns the mean over seeds, and the half-width of its 95% t interval."""
    if len(values) == 1:
        return f"{values[0]:.1f}"
    return f"{values.mean():.1f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def main(
    output: Path,
    first_steps: int = 5000,
    steps: int = 1200,
    seeds: tuple[int, ...] = (1, 2, 3),
    arms: tuple[str, ...] = tuple(ARMS),
    question_seed: int = 1,
    jobs: int = 2,
) -> None:
    """
    Args:
        output: The folder for the world, the shards and the runs. Finished ones are used again.
        first_steps: Training steps of the CLIP that all arms start from.
        steps: Training steps of each arm.
        seeds: Each arm runs once with each seed.
        arms: The rows to make.
        question_seed: Draws the questions. The recipe was chosen on those of 0.
        jobs: Runs at once, each on one thread.
    """
    write_shape_pairs(output / "data", IMAGES, seed=0)
    for name in BUILDS:
        if not (output / name / "manifest.json").exists():
            paths = [f"--input={output}/data", f"--output={output / name}", "--image-size=48"]
            run("pipeline.build", *paths, *BUILDS[name])

    def train(name: str, build: str, *flags: str) -> Path:
        paths = f"--shards={output / build}", f"--output={output / name}"
        run("trainer.train", *paths, *RECIPE, *flags)
        return output / name

    os.environ["OMP_NUM_THREADS"] = "1"
    start = train("start", *ARMS["pairs alone"], f"--steps={first_steps}")
    with ThreadPoolExecutor(jobs) as pool:
        runs = {
            (arm, seed): pool.submit(
                train,
                f"arm-{list(ARMS).index(arm)}-{seed}",
                *ARMS[arm],
                *(f"--init={start}", f"--steps={steps}", f"--seed={seed}"),
            )
            for arm, seed in product(arms, seeds)
        }
    for novelty in get_args(Novelty):
        asked = [questions(p, QUESTIONS, novelty, question_seed) for p in PROBES]
        print_header(f"Unseen {novelty}", *PROBES)
        for arm in arms:
            accuracies = [[accuracy(runs[arm, seed].result(), q) for seed in seeds] for q in asked]
            print_row(arm, *map(with_interval, np.array(accuracies)))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
