"""Time whole builds of awkward synthetic inputs, at one size and at ten times it.

Work that grows linearly has a ratio of at most ten. It prints a Markdown table. Example:

    python benchmarks/growth.py
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import tyro
from measure import measure
from PIL import Image

Flags = list[object]


def images_with_one_name(folder: Path, count: int) -> Flags:
    """A catalogue whose images are all called skuN/main.jpg."""
    rows = ["head,relation,tail"]
    for number in range(count):
        (folder / f"sku{number}").mkdir()
        colour = number % 32 * 8, number // 32 % 32 * 8, number // 1024 % 32 * 8
        Image.new("RGB", (16, 16), colour).save(folder / f"sku{number}/main.jpg")
        rows.append(f"sku{number}/main.jpg,is made of,material {number % 50}")
    (folder / "facts.csv").write_text("\n".join(rows))
    return ["--graph", folder, "--image-size", 16]


def windows_in_one_photo(folder: Path, count: int) -> Flags:
    """Hard negatives for a photo of a wall of windows, each above the next."""
    genome, columns = folder / "visual_genome", round(count**0.5) + 1
    genome.mkdir()
    Image.new("RGB", (20 * columns, 20 * columns)).save(genome / "1.jpg")
    windows = [
        {"object_id": n, "names": ["window"], "w": 18, "h": 18}
        | {"x": n % columns * 20, "y": n // columns * 20}
        for n in range(count)
    ]
    links = [{"predicate": "above", "subject_id": n, "object_id": n + 1} for n in range(count - 1)]
    scene = {"image_id": 1, "objects": windows, "relationships": links}
    (genome / "scene_graphs.json").write_text(json.dumps([scene]))
    (genome / "image_data.json").write_text('[{"image_id": 1}]')
    return ["--input", folder, "--hard-negatives", "--held-out", 0]


def texts_and_edges_of_one_entity(folder: Path, count: int) -> Flags:
    texts = [f"hub,one of the many names of the hub: number {number}" for number in range(count)]
    edges = [f"hub,has,part {number}" for number in range(count)]
    (folder / "entities.csv").write_text("\n".join(["id,text", *texts]))
    (folder / "facts.csv").write_text("\n".join(["head,relation,tail", *edges]))
    return ["--graph", folder]


WORKLOADS: dict[Callable[[Path, int], Flags], int] = {
    images_with_one_name: 3000,
    windows_in_one_photo: 400,
    texts_and_edges_of_one_entity: 2000,
}


def build(workload: Callable[[Path, int], Flags], count: int) -> tuple[float, float]:
    """The seconds that it takes, and the shards' megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        data, shards = Path(scratch, "data"), Path(scratch, "shards")
        data.mkdir()
        flags = workload(data, count)
        run = measure([sys.executable, "-m", "pipeline.build", *flags, "--output", shards])
        return run.seconds, sum(path.stat().st_size for path in shards.rglob("*.tar")) / 1e6


def main(factor: int = 10) -> None:
    """
    Args:
        factor: How many times larger the second input is.
    """
    print(f"| Input | N | At N | At {factor} N | Ratio of times |\n|---|---|---|---|---|")
    for workload, count in WORKLOADS.items():
        small, large = build(workload, count), build(workload, factor * count)
        cells = [f"{seconds:.1f} s, {size:.1f} MB" for seconds, size in (small, large)]
        name, ratio = workload.__name__.replace("_", " "), large[0] / small[0]
        print(f"| {name} | {count:,} | {' | '.join(cells)} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
