"""--preset compositional as a command: its cache, what it trains, resuming and blending."""

import os
import shutil

import numpy as np
import open_clip
import pytest
import torch

from tests.support.helpers import build, json_lines, refusal, torchrun
from tests.support.runs import last_weights
from trainer import export, train
from trainer.api import load
from trainer.model.backbones import start_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rewritten(world, wordnet, tmp_path_factory):
    output = tmp_path_factory.mktemp("rewritten") / "shards"
    sources = "--sources", "coco", "conceptnet"
    return build(world, output, *sources, "--wordnet", wordnet, "--images-per-shard=20")


def flags(shards, output, *more):
    """The preset comes last, to show that the other flags override it wherever they stand."""
    paths = f"--shards={shards}", f"--output={output}", f"--cache={output.parent}/cache"
    tiny = "--backbone=tiny", "--steps=6", "--text-blocks=1", "--tower-lr=1e-3", "--precision=fp32"
    return [*paths, *tiny, *more, "--preset", "compositional"]


@pytest.fixture(scope="module")
def run(rewritten, tmp_path_factory):
    output = tmp_path_factory.mktemp("preset") / "run"
    train.main(flags(rewritten, output, "--save-every=3"))
    return output


def test_only_the_top_text_block_and_what_follows_it_move(run):
    start = start_model("tiny", None, ()).towers.clip.state_dict()
    trained = last_weights(run)
    moved = {name for name in start if not trained[f"towers.clip.{name}"].equal(start[name])}
    top = ("transformer.resblocks.1.", "ln_final.", "text_projection")
    assert moved == {name for name in start if name.startswith(top)}
    rows = json_lines(run / "metrics.jsonl")
    assert len(rows) == 6 and rows[0]["anchor"] == pytest.approx(0, abs=1e-6)
    assert all(rows[-1][name] > 0 for name in ("caption", "hard_negative", "rewording", "anchor"))


def test_the_run_is_blended_when_it_is_loaded_and_once_in_an_export(run, tmp_path):
    start = start_model("tiny", None, ()).towers.clip.text_projection
    trained = last_weights(run)["towers.clip.text_projection"]
    model = load(run, device="cpu")
    torch.testing.assert_close(model.core.towers.clip.text_projection, 0.8 * trained + 0.2 * start)

    export.main([f"--checkpoint={run}", f"--output={tmp_path}/as_run"])
    stock = open_clip.create_model(f"local-dir:{tmp_path}/as_run").eval()
    texts = ["a red square", "not a photo of a star"]
    expected = model.embed_texts(texts)
    torch.testing.assert_close(stock.encode_text(open_clip.tokenize(texts), True), expected)
    torch.testing.assert_close(load(tmp_path / "as_run", "cpu").embed_texts(texts), expected)
    export.main([f"--checkpoint={run}", f"--output={tmp_path}/whole", "--blend=1"])
    assert load(tmp_path / "whole", "cpu").core.towers.clip.text_projection.equal(trained)


def test_a_run_resumes_from_its_unblended_weights_and_its_cache(rewritten, run, capsys):
    resumed = shutil.copytree(run, run.parent / "resumed")
    shutil.rmtree(resumed / "checkpoints/step-00000006")
    train.main(flags(rewritten, resumed, "--save-every=3"))
    assert "Embedding" not in capsys.readouterr().err
    torch.testing.assert_close(last_weights(resumed), last_weights(run), rtol=0, atol=1e-6)
    changed = flags(rewritten, resumed, "--anchor-weight=1")
    assert "--anchor-weight was 50.0" in refusal(train.main, changed)


def test_another_runs_image_tower_gets_its_own_cache_and_is_not_blended(
    rewritten, run, tuned, tmp_path
):
    shutil.copytree(run.parent / "cache", tmp_path / "cache")
    (ours,) = (tmp_path / "cache").iterdir()
    train.main(flags(rewritten, tmp_path / "run", f"--init={tuned}", "--fusion=full"))
    (theirs,) = set((tmp_path / "cache").iterdir()) - {ours}
    for path in ours.iterdir():
        assert not np.allclose(np.load(path), np.load(theirs / path.name), atol=0.01)
    before, after = (load(f, "cpu").core.towers.clip.visual for f in (tuned, tmp_path / "run"))
    torch.testing.assert_close(after.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_two_ranks_with_micro_batches_and_workers_follow_one(rewritten, run, tmp_path):
    command = flags(rewritten, tmp_path / "run", "--micro-batch-size=5", "--workers=1")
    torchrun("trainer/train.py", *command, ranks=2, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    one, two = (
        [r["loss"] for r in json_lines(f / "metrics.jsonl")] for f in (run, tmp_path / "run")
    )
    assert two == pytest.approx(one, rel=1e-3)


def test_the_graph_losses_add_to_those_on_captions(rewritten, run):
    train.main(flags(rewritten, run.parent / "both", "--e2e-weight=1", "--e2r-weight=2"))
    both, alone = (json_lines(f / "metrics.jsonl")[0] for f in (run.parent / "both", run))
    assert both["loss"] == pytest.approx(alone["loss"] + both["e2e"] + 2 * both["e2r"], rel=1e-4)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ([], "Build it with --wordnet"),
        (["--freeze=none"], "need --freeze image"),
        (["--image-blocks=1"], "--image-blocks would be ignored"),
        (["--blend=2"], "between 0 and 1"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(shards, tmp_path, more, cause):
    assert cause in refusal(train.main, flags(shards, tmp_path / "run", *more))
