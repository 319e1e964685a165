"""Which losses teach negation, colour, size and position? Prints a Markdown table.

Trains the tiny model on a synthetic world, for equal steps in each arm. Example:

    python benchmarks/ablation.py --output out/ablation
"""

import io
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import tyro
from measure import measure
from PIL import Image
from scipy import stats

from pipeline.synthetic.couples import PROBES, Novelty, Question, questions, write_couples
from trainer.api import load

BUILDS = {"pairs": ["--sources", "coco"], "graphs": [], "phrases": ["--hard-negatives"]}
ARMS = {
    "pairs alone": ("pairs", "--e2r-weight=0", "--g2e-weight=0"),
    "+ E2E on the graphs": ("graphs", "--e2r-weight=0", "--g2e-weight=0"),
    "+ E2R": ("graphs", "--g2e-weight=0"),
    "+ G2E": ("graphs",),
    "+ hard negatives": ("phrases",),
}
PICTURES, QUESTIONS = 2000, 400


def accuracy(run: Path, asked: list[Question]) -> float:
    model = load(run)
    pictures = model.embed_images([Image.open(io.BytesIO(q.scene.jpeg())) for q in asked])
    true, false = (model.embed_texts([q[side] for q in asked]) for side in (1, 2))  # type: ignore[misc]
    return 100 * ((true - false) * pictures).sum(1).gt(0).float().mean().item()


def with_interval(values: np.ndarray) -> str:
    """The mean over seeds, and the half-width of its 95% t interval."""
    if len(values) == 1:
        return f"{values[0]:.1f}"
    return f"{values.mean():.1f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def main(
    output: Path,
    steps: int = 2000,
    batch_size: int = 64,
    seeds: tuple[int, ...] = (0, 1, 2),
    arms: tuple[str, ...] = tuple(ARMS),
    question_seed: int = 1,
) -> None:
    """
    Args:
        output: For the world, the shards and the runs. Finished ones are used again.
        steps: Of each run.
        batch_size: Of each run.
        seeds: One run an arm for each.
        arms: The rows to make.
        question_seed: Draws the questions. The recipe was chosen on those of 0.
    """
    write_couples(output / "data", PICTURES, seed=0)
    for name in {ARMS[arm][0] for arm in arms}:
        if not (output / name / "manifest.json").exists():
            paths = [f"--input={output}/data", f"--output={output / name}", "--image-size=48"]
            measure([sys.executable, "-m", "pipeline.build", *paths, *BUILDS[name]])

    def train(arm: str, seed: int) -> Path:
        (build, *flags), run = ARMS[arm], output / f"run-{list(ARMS).index(arm)}-{seed}"
        flags += [f"--steps={steps}", f"--batch-size={batch_size}", f"--seed={seed}"]
        flags += [f"--shards={output / build}", f"--output={run}", "--backbone=tiny"]
        measure(["env", "OMP_NUM_THREADS=1", sys.executable, "-m", "trainer.train", *flags])
        return run

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {key: pool.submit(train, *key) for key in product(arms, seeds)}
    scores: dict[str, list[list[float]]] = {}
    for novelty in get_args(Novelty):
        title = f"Unseen {novelty}"
        asked = [questions(p, QUESTIONS, novelty, question_seed) for p in PROBES]
        print(f"\n| {title} | {' | '.join(PROBES)} |\n{'|---' * (len(PROBES) + 1)}|")
        for arm in arms:
            found = [[accuracy(runs[arm, seed].result(), q) for seed in seeds] for q in asked]
            print(f"| {arm} | {' | '.join(map(with_interval, np.array(found)))} |")
            scores[f"{title}: {arm}"] = found
    (output / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
