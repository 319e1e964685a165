"""Zips a tiny synthetic build, run and export, with the outputs that this release gives.

Run it once for each new format, and never again for one that was released:

    python tests/formats/make.py tests/formats/3.zip [further flags of the build]
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image

from pipeline import build
from pipeline.synthetic.formats import write_world
from trainer import api, export, train
from trainer.model import backbones

TRAINING = ["--backbone=tiny", "--steps=4", "--batch-size=8", "--save-every=2", "--new-lr=0.05"]


def model_outputs(url):
    """Returns a list of numbers that depends on every part of the stored model."""
    model = api.load(url, "cpu")
    image = Image.linear_gradient("L").convert("RGB")
    outputs = model.embed_images([image])[0].tolist() + model.embed_texts(["a star"])[0].tolist()
    for head in ("red star", image):
        outputs += [cosine for _, cosine in model.best_tails(head, "is a", ["star"])]
    if model.relations:
        outputs += [probability for _, probability in model.best_relations("red star", "star")]
    return outputs


def compressible_clip(config, starting_clip=backbones.starting_clip):
    """Zeroes the token embeddings, so that the untrained ones take no room in a zip."""
    clip = starting_clip(config)
    clip.token_embedding.weight.data.zero_()
    return clip


if __name__ == "__main__":
    # A model even smaller than `tiny`, since the zip is committed.
    backbones.TINY_CLIP["embed_dim"] = 8
    backbones.TINY_CLIP["vision_cfg"].update(width=8, head_width=4, image_size=16, patch_size=8)
    backbones.TINY_CLIP["text_cfg"].update(width=8, heads=2)
    backbones.TINY_FUSION.update(fusion_width=8, fusion_heads=2)
    backbones.starting_clip = compressible_clip
    with tempfile.TemporaryDirectory() as scratch:
        data, kept = Path(scratch, "data"), Path(scratch, "kept")
        write_world(data, images=12)
        sizes = ["--limit=8", "--image-size=16", "--held-out=0.3"]
        build.main([f"--input={data}", f"--output={kept}/shards", *sizes, *sys.argv[2:]])
        train.main([f"--shards={kept}/shards", f"--output={kept}/run", *TRAINING])
        export.main([f"--checkpoint={kept}/run", f"--output={kept}/export"])
        expected = {name: model_outputs(kept / name) for name in ("run", "export")}
        (kept / "answers.json").write_text(json.dumps(expected))
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", kept)
