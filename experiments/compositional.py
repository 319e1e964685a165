"""Does --preset compositional make CLIP better on real photos? Prints a Markdown table.

It builds the shards, trains, and scores the result beside CLIP. Example:

    KCLIP_REAL_DATA=samples python -m experiments.compositional --output out/compositional
"""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import open_clip
import torch
import tyro

from experiments.commands import evaluate, print_header, print_row, run, samples_folder
from trainer.api import load
from trainer.config.tasks import TaskData
from trainer.engine.ranks import World
from trainer.evaluation.intervals import paired_intervals
from trainer.inference.encoding import encode_queries
from trainer.model.queries import Query
from trainer.tasks.classification import Classification
from trainer.tasks.metrics import mean

# Under a denial, the right class should no longer come first. Training has only the first wording.
IMAGENET_PROMPTS = (
    "a photo of a {}.",
    "not a photo of a {}.",
    "a photo that doesn't contain a {}.",
    "a picture free of any {}.",
    "anything but a {}.",
)


def print_scores(title: str, result: dict[str, Any], metric: str) -> None:
    ours, clip = (result[role][metric] for role in ("checkpoint", "baseline"))
    low, high = result["interval"][metric]
    print_row(
        title, f"{clip:.1f}", f"{ours:.1f}", f"{ours - clip:+.1f} ({low:+.1f} to {high:+.1f})"
    )


def print_imagenet(model: Path) -> None:
    """Scores all the prompts on one pass over the images, since the image tower was frozen."""
    data = TaskData(str(samples_folder() / "imagenet_sample/val.zip"))
    examples = Classification(data, training=False, world=World(torch.device("cpu"))).examples
    models = {"checkpoint": load(model), "baseline": load()}
    images = encode_queries(models["baseline"].core, [Query(e.image) for e in examples])
    labels = np.array([example.label for example in examples])
    for prompt in IMAGENET_PROMPTS:
        texts = [prompt.format(name) for name in open_clip.IMAGENET_CLASSNAMES]
        best = {role: (images @ m.embed_texts(texts).T).argmax(1) for role, m in models.items()}
        top1 = {role: {"top1": mean(100 * (x.cpu().numpy() == labels))} for role, x in best.items()}
        result: dict[str, Any] = {
            role: {"top1": metrics["top1"](np.ones(len(labels)))} for role, metrics in top1.items()
        }
        result["interval"] = paired_intervals(
            top1["checkpoint"], top1["baseline"], clusters=range(len(labels))
        )
        print_scores(f"ImageNet top-1 under `{prompt}`", result, "top1")


def main(
    output: Path,
    wordnet: Path = Path("/usr/share/wordnet"),
    split: Literal["dev", "test"] = "test",
    seed: int = 0,
) -> None:
    """
    Args:
        output: The folder for the shards, the cache and the run. Finished ones are used again.
        wordnet: WordNet's database.
        split: The part of both SugarCrepes to score. Tune on dev, which scores nothing else.
        seed: The training's seed.
    """
    samples = samples_folder()
    shards, model = output / "shards", output / f"run-{seed}"
    if not (shards / "manifest.json").exists():
        photos = samples / "flickr_scenes"
        inputs = f"--pairs={photos}/captions.csv", f"--images={photos}/images.zip"
        run("pipeline.build", *inputs, f"--wordnet={wordnet}", f"--output={shards}")
    paths = f"--shards={shards}", f"--output={model}", f"--cache={output}/cache"
    run("trainer.train", *paths, "--preset=compositional", f"--seed={seed}")

    print_header(f"{split}, seed {seed}", "CLIP", "Ours", "Gain")
    for task, title in (("sugarcrepe", "SugarCrepe"), ("sugarcrepe_pp", "SugarCrepe++")):
        data = samples / "compositional"
        where = f"--data={data}/{split}/{task}", f"--images={data}/val2017.zip"
        result = evaluate(task, *where, f"--checkpoint={model}")
        print_scores(title, result, "mean_of_files")
        print_scores(f"{title}, lead over its blind score", result, "lead_over_blind")
    if split == "test":
        where = f"--data={samples}/flickr", "--split=all"
        result = evaluate("retrieval", *where, f"--checkpoint={model}")
        print_scores("Flickr, image to text R@1", result, "image_to_text_r1")
        print_scores("Flickr, text to image R@1", result, "text_to_image_r1")
        print_imagenet(model)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
