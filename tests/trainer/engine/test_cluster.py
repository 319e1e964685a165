"""Training on two ranks, from a bucket, and under the accidents of a cluster."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pyarrow.parquet as pq
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.helpers import (
    ROOT,
    build,
    contents,
    json_lines,
    python,
    refusal,
    torchrun,
    torchrun_command,
)
from tests.support.runs import flags, last_weights, losses
from tests.support.stores import download, upload, wait_for
from trainer import train
from trainer.checkpoint import checkpoints
from trainer.config.training import RuntimeConfig
from trainer.engine import memory, ranks

pytestmark = pytest.mark.slow

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_two_ranks_train_from_s3_each_reading_its_own_and_skip_a_nan_together(shards, s3):
    url = upload(s3, contents(shards), "shards")
    command = [*flags(url, "s3://bucket/run", steps=6), "--batch-size=64", "--workers=1"]
    s3.sent.clear()
    result = torchrun(
        "tests/support/two_ranks.py", *command, ranks=2, env=s3.env | NO_GPU, timeout=200
    )
    assert result.stderr.count("Step 3 changed no weight") == 1
    saved = download(s3, "run")
    rows = [json.loads(line) for line in saved["metrics.jsonl"].splitlines()]
    assert [row["loss"] is None for row in rows] == [False, False, True, False, False, False]

    def training_bytes(rank):
        tars = [
            (path, size) for key, path, size in s3.sent if key == rank and path.endswith(".tar")
        ]
        return sum(size for path, size in tars if "held_out" not in path)

    halves = training_bytes("rank0"), training_bytes("rank1")
    s3.sent.clear()
    s3.resets = 3
    python(
        "trainer/train.py", *flags(url, "s3://bucket/alone", steps=6), "--batch-size=64", env=s3.env
    )
    assert s3.resets == 0
    assert sum(halves) == training_bytes("test") and 0.3 < halves[0] / sum(halves) < 0.7


def test_a_run_in_a_bucket_resumes_to_the_same_bytes(shards, s3):
    command = "trainer/train.py", *flags(shards, "s3://bucket/again", steps=4), "--save-every=2"
    python(*command, env=s3.env)
    whole = download(s3, "again")
    s3.fs.rm("bucket/again/checkpoints/step-00000004/checkpoint.json")  # as if killed in the save
    assert "Resuming after step 2" in python(*command, env=s3.env).stderr
    resumed = download(s3, "again")
    assert [json.loads(line)["step"] for line in resumed.pop("metrics.jsonl").splitlines()] == [
        1,
        2,
        3,
        4,
    ]
    assert resumed == {name: data for name, data in whole.items() if name != "metrics.jsonl"}


def test_sigterm_to_every_process_saves_with_a_tower_frozen_and_losses_off(shards, tmp_path):
    more = "--freeze=image", "--g2e-weight=0", "--e2r-weight=0", "--workers=1", "--batch-size=4"
    command = torchrun_command("trainer/train.py", *flags(shards, tmp_path, 10**6), *more, ranks=2)
    environment = os.environ | NO_GPU
    with psutil.Popen(
        [sys.executable, *command], cwd=ROOT, env=environment, stderr=subprocess.DEVNULL
    ) as job:
        try:
            wait_for((tmp_path / "metrics.jsonl").exists)
        finally:
            processes = [job, *job.children(recursive=True)]
            for process in processes:
                process.send_signal(signal.SIGTERM)
        job.wait(60)
    saved = checkpoints.read_metadata(checkpoints.latest(str(tmp_path))).step
    assert [row[0] for row in losses(tmp_path)] == list(range(1, saved + 1))
    assert all(row[1] == pytest.approx(row[2]) for row in losses(tmp_path))  # E2E alone


def test_saves_by_time_and_logs_to_tensorboard(shards, tmp_path):
    more = "--save-minutes=0", "--keep=3", "--evaluate-every=2", "--tensorboard"
    train.main([*flags(shards, tmp_path, steps=5), *more])
    assert [path.name[-1] for path in sorted(tmp_path.glob("checkpoints/*"))] == ["3", "4", "5"]
    assert {row["step"] for row in json_lines(tmp_path / "held_out.jsonl")} == {0, 2, 4, 5}
    rows = json_lines(tmp_path / "metrics.jsonl")
    assert all(sum(row["mix"].values()) == 32 and row["grad_norm"] > 0 for row in rows)
    assert {"passes", "data_wait_seconds", "seconds_left", "relation_accuracy"} <= set(rows[0])
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("train/e2e")] == [row["e2e"] for row in rows]
    assert len(board.Scalars("held_out/conceptnet/tail_mrr")) == 4


def test_init_starts_on_other_shards_and_matches_relations_by_phrase(world, tmp_path):
    first = build(world, tmp_path / "a", "--sources", "conceptnet", "coco")
    second = build(world, tmp_path / "b", "--sources", "visualsem", "cc3m")
    train.main(flags(first, tmp_path / "one", steps=2))
    still = "--tower-lr=0", "--new-lr=0"
    train.main([*flags(second, tmp_path / "two", steps=1), f"--init={tmp_path}/one", *still])
    old, new = (checkpoints.load_model(str(tmp_path / name)) for name in ("one", "two"))
    assert new.projection.equal(old.projection) and "is related to" in new.config.relations
    for phrase in ("is a", "has the property", "image of"):
        before, after = (model.config.relations.index(phrase) for model in (old, new))
        assert new.relation_weight[after].equal(old.relation_weight[before])
    assert old.config.relations != new.config.relations
    for table in ("trained_pictures.parquet", "trained_facts.parquet"):
        before, after, added = (
            {tuple(row.values()) for row in pq.read_table(next(folder.rglob(table))).to_pylist()}
            for folder in (tmp_path / "one", tmp_path / "two", second)
        )
        assert before and added and after == before | added
    assert not last_weights(tmp_path / "two")["relation_bias"][
        new.config.relations.index("is related to")
    ]


@pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="a CPU under Linux"
)
def test_running_out_of_memory_names_the_flag(shards, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda _: psutil.Process().memory_info().rss + 2**29)
    message = refusal(train.main, [*flags(shards, tmp_path, steps=1), "--batch-size=12000"])
    assert "--micro-batch-size" in message


def test_a_large_model_on_a_small_device_gets_small_pieces(monkeypatch):
    large, world = (
        torch.nn.Linear(21_000, 21_000, device="meta"),
        ranks.World(torch.device("cpu")),
    )
    for gib, expected in ((24, (8, True)), (80, (None, False))):
        monkeypatch.setattr(memory, "capacity", lambda _, gib=gib: gib * 2**30)
        fitted = memory.fit(RuntimeConfig(), large, world)
        assert (fitted.micro_batch_size, fitted.recompute_activations) == expected
        assert memory.fit(RuntimeConfig(micro_batch_size=2), large, world).micro_batch_size == 2


def test_idle_gpus_are_mentioned(monkeypatch, capsys):
    for name, value in {"is_available": True, "device_count": 4, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    with ranks.join_world():
        assert "Using 1 of 4 GPUs" in capsys.readouterr().err


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(
    "more", [[], ["--micro-batch-size=8", "--recompute-activations"], ["--compile"]]
)
def test_cuda_in_bf16_follows_the_cpu(shards, tmp_path, more):
    same = "--drop-path=0", "--batch-size=32"
    torchrun(
        "trainer/train.py", *flags(shards, tmp_path / "cpu", 4), *same, env=os.environ | NO_GPU
    )
    ranks = min(torch.cuda.device_count(), 2)
    torchrun("trainer/train.py", *flags(shards, tmp_path / "gpu", 4), *same, *more, ranks=ranks)
    torch.testing.assert_close(
        losses(tmp_path / "gpu"), losses(tmp_path / "cpu"), rtol=0.05, atol=0.05
    )
