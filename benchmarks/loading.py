"""Images a second from the trainer's loader and from open_clip's, on the same shards.

open_clip's needs an older webdataset, in a folder of its own. Example:

    pip install --no-deps --target out/webdataset webdataset==0.2.86 pandas
    KCLIP_REAL_DATA=samples python benchmarks/loading.py --old-webdataset out/webdataset
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import torch
import tyro
import workloads
from build import OUTPUT, WORK, build
from measure import measure

from schemas.shard_reader import ShardReader
from trainer.engine.loader import load_batches
from trainer.model.backbones import start_model
from trainer.pretraining.collate import make_batch
from trainer.pretraining.stream import Stream

WARM_UP = 8  # batches


def main(old_webdataset: Path, batch_size: int = 64, batches: int = 100, workers: int = 2) -> None:
    build(workloads.cached(WORK / "coco-8000", partial(workloads.coco, count=8000)))
    script = Path(__file__).parent / "peers/open_clip_loader.py"
    sizes = batch_size, batches, WARM_UP, workers
    theirs = float(
        measure([sys.executable, script, old_webdataset, OUTPUT / "coco", *sizes]).output
    )

    shards = ShardReader(str(OUTPUT))
    model = start_model("ViT-B-32", None, shards.manifest.relations)
    stream = Stream(shards, batch_size, seed=0)
    loader = load_batches(
        partial(make_batch, stream, model.packer, model.config.relations),
        range(WARM_UP + batches),
        workers,
        torch.device("cpu"),
    )
    start, images = 0.0, 0
    for step, batch in enumerate(loader):
        images += len(batch.inputs.towers.images)
        if step < WARM_UP:
            start, images = time.perf_counter(), 0
        ours = images / (time.perf_counter() - start)
    metrics = {"images_per_second": round(ours), "peer_images_per_second": round(theirs)}
    print(json.dumps({**metrics, "ratio": round(ours / theirs, 2)}))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
