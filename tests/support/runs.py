"""Flags for short runs of the tiny model, and what those runs leave behind."""

import json

from safetensors.torch import load_file

from tests.support.helpers import json_lines
from trainer import evaluate
from trainer.checkpoint import checkpoints

LOSSES = ("step", "loss", "e2e", "e2r", "g2e", "kd")


def flags(shards, output, steps=30):
    """Returns the flags of trainer.train for a short run."""
    return [f"--shards={shards}", f"--output={output}", "--backbone=tiny", f"--steps={steps}"]


def losses(run):
    """Returns a row of `LOSSES` for each logged step."""
    return [[row[name] for name in LOSSES] for row in json_lines(run / "metrics.jsonl")]


def last_weights(run):
    return load_file(f"{checkpoints.latest(str(run))}/model.safetensors")


def links(capsys, shards, *flags):
    """Runs `trainer.evaluate links`, and returns its JSON."""
    capsys.readouterr()
    evaluate.main(["links", f"--data={shards}", "--json", *flags])
    return json.loads(capsys.readouterr().out)
