"""Does a real graph teach real CLIP, and does CLIP keep what it knew? Prints Markdown tables.

Builds, trains with frozen towers and the small fusion, and scores. Example:

    KCLIP_REAL_DATA=samples python benchmarks/knowledge.py ckbc+coco --output out/knowledge
"""

import json
import sys
from pathlib import Path
from typing import Any, Literal

import tyro
from measure import measure, real_data

STEPS = {"ckbc+coco": 1000, "ckbc": 750, "wn18rr": 1500}
RECIPE = ["--freeze=both", "--fusion=small", "--batch-size=256"]
ZERO_SHOT = [
    ("retrieval", "flickr", ("image_to_text_r1", "text_to_image_r1")),
    ("classification", "classification", ("top1",)),
]


def run(module: str, *flags: object) -> Any:
    found = measure([sys.executable, "-m", module, *flags])
    print(f"{module}: {found.seconds / 60:.1f} min, {found.peak_gb} GB", flush=True)
    return json.loads(found.output) if "--json" in flags else None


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
        output: For the shards and the run. Finished ones are used again.
        split: Of the graph. Tune on dev.
        seed: Of the training. The hold-out is always that of seed 0.
    """
    data, shards, model = real_data(), output / name, output / f"{name}-{seed}"
    is_wordnet = name == "wn18rr"
    graph = [f"--graph={data}/conceptnet/ckbc_100k", "--columns", "relation", "head", "tail"]
    graph = [f"--graph={data}/wn18rr"] if is_wordnet else graph
    pairs = [f"--input={data}", "--sources=coco"] * (name == "ckbc+coco")
    if not (shards / "manifest.json").exists():
        run("pipeline.build", *graph, *pairs, f"--output={shards}")
    recipe = [*RECIPE, f"--steps={STEPS[name]}", f"--seed={seed}", *["--reverse"] * is_wordnet]
    run("trainer.train", f"--shards={shards}", f"--output={model}", *recipe)

    scored = f"--checkpoint={model}", "--json"
    flags = f"--data={shards}", f"--split={split}", *["--heads"] * is_wordnet
    links = run("trainer.evaluate", "links", *flags, *scored)
    rows = []
    for metric in links["checkpoint"]:
        cells = [f"{links[role][metric]:.4f}" for role in ("checkpoint", "baseline", "frequency")]
        gains = (links[key][metric] for key in ("interval", "frequency_interval"))
        rows.append([metric, *cells, *(f"{low:+.4f} to {high:+.4f}" for low, high in gains)])
    for task, folder, metrics in () if is_wordnet else ZERO_SHOT:
        found = run("trainer.evaluate", task, f"--data={data / folder}", "--split=all", *scored)
        for metric in metrics:
            cells = [f"{found[role][metric]:.2f}" for role in ("checkpoint", "baseline")]
            gain = "{:+.2f} to {:+.2f}".format(*found["interval"][metric])
            rows.append([f"{metric}, {found['size']}", *cells, "", gain, ""])
    print(f"\n| {name}, {split} | Ours | CLIP | Frequency | Gain on CLIP | Gain on frequency |")
    print("|---" * 6 + "|", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
