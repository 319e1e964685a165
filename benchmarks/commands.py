"""Time every command and API call on a small and a large synthetic input. Prints a Markdown table.

The model is the tiny one, so that what shows is everything around the model. Example:

    python benchmarks/commands.py
"""

import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import tyro
from measure import measure

from trainer import api

FACTS_PER_IMAGE = 100


def commands(root: Path, images: int, mirror: str) -> Iterator[tuple[str, list[str]]]:
    data, shards = f"{root}/data", f"{root}/shards"
    run, coco = f"--checkpoint={root}/run", f"--data={data}/coco"
    yield "pipeline.synthetic", [f"--output={data}", f"--pictures={images}"]
    yield "pipeline.download coco", [f"--output={root}/fetched", f"--mirror={mirror}/data/coco"]
    building = [f"--input={data}", "--held-out=0.1"]
    yield "pipeline.build", [*building, f"--output={shards}"]
    yield "pipeline.build --hard-negatives", [*building, f"--output={root}/phrases"]
    count = FACTS_PER_IMAGE * images
    rows = (f"item {n // 3},kind {n % 20},item {n * n % (count // 2)}\n" for n in range(count))
    (root / "graph.csv").write_text("head,relation,tail\n" + "".join(rows))
    yield "pipeline.build --graph", [f"{root}/graph.csv", f"--output={root}/graph"]
    for name in ("stats", "show", "verify"):
        yield f"pipeline.shards {name}", [shards]
    yield "pipeline.shards report", [shards, f"--output={root}/report.html"]
    steps = "--backbone=tiny", "--steps=10"
    yield "trainer.train", [f"--shards={shards}", f"--output={root}/run", *steps]
    yield "trainer.finetune retrieval", [coco, f"--output={root}/tuned", *steps]
    yield "trainer.evaluate retrieval", [coco, run, "--split=all", "--include-seen"]
    yield "trainer.evaluate links", [f"--data={root}/graph", run]
    yield "trainer.embed", [coco, run, f"--output={root}/embeddings.parquet"]
    yield "trainer.export", [run, f"--output={root}/export"]
    zipfile.ZipFile(f"{data}/coco/train2017.zip").extractall(root)
    image, labels = str(min(root.glob("train2017/*"))), map(str, range(round(images**0.5)))
    yield "trainer.probe", [image, run, f"--output={root}/probe.html", "--labels", *labels]


def calls(root: Path) -> dict[str, Callable[[], object]]:
    model, paths = api.load(root / "run"), sorted(root.glob("train2017/*"))
    texts = [f"a drawing of shape {number}" for number in range(10 * len(paths))]
    return {
        "load": partial(api.load, root / "run"),
        "embed_images": partial(model.embed_images, paths),
        "embed_texts": partial(model.embed_texts, texts),
        "best_tails": partial(model.best_tails, paths[0], "is a", texts),
        "best_relations": partial(model.best_relations, paths[0], texts[0]),
    }


def main(images: tuple[int, ...] = (40, 2000)) -> None:
    """
    Args:
        images: In each of three sources. A graph has 100 facts for each, and a call 10 texts.
    """
    seconds: dict[str, list[float]] = {}
    for count in images:
        with tempfile.TemporaryDirectory() as scratch:
            handler = partial(SimpleHTTPRequestHandler, directory=scratch)
            server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
            Thread(target=server.serve_forever, daemon=True).start()
            mirror = f"http://127.0.0.1:{server.server_port}"
            for name, flags in commands(Path(scratch), count, mirror):
                found = measure([sys.executable, "-m", *name.split(), *flags])
                seconds.setdefault(name, []).append(found.seconds)
            for name, call in calls(Path(scratch)).items():
                start = time.perf_counter()
                call()
                seconds.setdefault(name, []).append(time.perf_counter() - start)
            server.shutdown()
    print(f"| Seconds | {' | '.join(f'{count:,} images' for count in images)} |")
    print("|---" * (len(images) + 1) + "|")
    for name, times in seconds.items():
        print(f"| `{name}` | {' | '.join(f'{value:.1f}' for value in times)} |")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
