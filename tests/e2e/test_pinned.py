"""Pins the shards' bytes and the loss curves, so that a refactoring cannot change them unseen.

After a change that is meant to alter them, store the new values and say why in the commit:

    KCLIP_REPIN=1 python -m pytest tests/e2e/test_pinned.py

A new release of a JPEG library or of the resizer can also change the shards that hold images.
"""

import hashlib
import json
import os
from pathlib import Path

import pytest

from tests.support.helpers import build, contents, json_lines
from tests.support.own_graphs import shop
from trainer import finetune, train

PINNED = Path(__file__).with_name("pinned.json")
TRAINING = ["--backbone=tiny", "--steps=8", "--batch-size=16", "--precision=fp32"]
LOGGED = ("loss", "e2e", "e2r", "g2e", "kd", "grad_norm")


def pinned(name, found):
    """Returns the stored value, which KCLIP_REPIN first replaces with `found`."""
    stored = json.loads(PINNED.read_text())
    if os.environ.get("KCLIP_REPIN"):
        stored[name] = found
        PINNED.write_text(json.dumps(stored, indent=1, sort_keys=True) + "\n")
    return stored[name]


def curves(run):
    rows = json_lines(run / "metrics.jsonl")
    return {name: [round(row[name], 6) for row in rows] for name in LOGGED if name in rows[0]}


def within_tolerance(curves):
    """Processors and thread counts sum in other orders, which moves the last digits."""
    return {name: pytest.approx(values, rel=1e-3, abs=1e-4) for name, values in curves.items()}


@pytest.fixture(scope="module")
def every_source(world, tmp_path_factory):
    """The five public sources with hard negatives, and an own graph with images."""
    root = tmp_path_factory.mktemp("pinned")
    flags = "--held-out=0.2", "--images-per-shard=100", "--hard-negatives"
    return build(world, root / "shards", f"--graph={shop(root / 'shop')}", *flags)


def test_the_shards_have_the_pinned_bytes(every_source):
    tars = contents(every_source, "**/*.tar")
    found = {path: hashlib.sha256(data).hexdigest() for path, data in tars.items()}
    assert found == pinned("shards", found)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("pretraining", ["--reverse", "--micro-batch-size=8"]),
        ("frozen towers", ["--freeze=both", "--fusion=small"]),
    ],
)
def test_pretraining_has_the_pinned_losses(every_source, tmp_path, name, flags):
    train.main([f"--shards={every_source}", f"--output={tmp_path}", *TRAINING, *flags])
    found = curves(tmp_path)
    assert found == within_tolerance(pinned(name, found))
    assert found["kd"][0] == pytest.approx(0, abs=1e-4)  # the model starts as its teacher
    assert found["kd"][-1] > 1e-3


def test_fine_tuning_has_the_pinned_losses(tasks, tmp_path):
    finetune.main(["retrieval", f"--data={tasks}/flickr", f"--output={tmp_path}", *TRAINING])
    found = curves(tmp_path)
    assert found == within_tolerance(pinned("fine-tuning", found))
