"""Training in real processes: on two ranks, in a bucket, on a GPU, and when pre-empted."""

import json
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from tests.support.helpers import (
    ROOT,
    contents,
    json_lines,
    python,
    torchrun,
    torchrun_command,
)
from tests.support.runs import flags, losses
from tests.support.stores import download, upload, wait_for
from trainer import train
from trainer.checkpoint import checkpoints

pytestmark = pytest.mark.slow

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def training_bytes(s3, access_key):
    """Returns how many bytes of training shards the store has sent to one client."""
    return sum(
        size
        for key, path, size in s3.sent
        if key == access_key and path.endswith(".tar") and "held_out" not in path
    )


def bucket_flags(shards_url, folder):
    return [*flags(shards_url, f"s3://bucket/{folder}", 4), "--batch-size=64", "--save-every=2"]


@pytest.fixture(scope="module")
def one_rank(shards, s3):
    """A run from shards in S3 into S3, during which the store cuts three reads short."""
    shards_url = upload(s3, contents(shards), "shards")
    s3.sent.clear()
    s3.resets = 3
    python("trainer/train.py", *bucket_flags(shards_url, "alone"), env=s3.env)
    assert s3.resets == 0
    return SimpleNamespace(
        shards_url=shards_url, bytes_read=training_bytes(s3, "test"), files=download(s3, "alone")
    )


def test_two_ranks_each_read_their_half_from_s3_and_skip_a_nan_together(one_rank, s3):
    command = [*bucket_flags(one_rank.shards_url, "run"), "--workers=1"]
    s3.sent.clear()
    result = torchrun(
        "tests/support/two_ranks.py", *command, ranks=2, env=s3.env | NO_GPU, timeout=200
    )
    assert result.stderr.count("Step 3 changed no weight") == 1
    rows = map(json.loads, download(s3, "run")["metrics.jsonl"].splitlines())
    assert [row["loss"] is None for row in rows] == [False, False, True, False]
    first, second = training_bytes(s3, "rank0"), training_bytes(s3, "rank1")
    assert first + second == one_rank.bytes_read
    assert 0.3 < first / one_rank.bytes_read < 0.7


def test_a_run_in_a_bucket_resumes_to_the_same_bytes(one_rank, s3):
    s3.fs.rm("bucket/alone/checkpoints/step-00000004/checkpoint.json")  # as if killed in the save
    result = python("trainer/train.py", *bucket_flags(one_rank.shards_url, "alone"), env=s3.env)
    assert "Resuming after step 2" in result.stderr
    resumed = download(s3, "alone")
    rows = map(json.loads, resumed.pop("metrics.jsonl").splitlines())  # its timings differ
    assert [row["step"] for row in rows] == [1, 2, 3, 4]
    assert resumed == {
        name: data for name, data in one_rank.files.items() if name != "metrics.jsonl"
    }


def test_a_run_resumes_on_other_ranks_and_workers_with_the_same_samples(shards, tmp_path):
    more = ["--drop-path=0", "--save-every=3", "--precision=fp32"]
    train.main([*flags(shards, tmp_path / "one", steps=6), *more])
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    shutil.rmtree(tmp_path / "two/checkpoints/step-00000006")
    command = [*flags(shards, tmp_path / "two", steps=6), *more, "--workers=2"]
    torchrun("trainer/train.py", *command, ranks=2, env=os.environ | NO_GPU, timeout=200)
    one, two = (torch.tensor(losses(tmp_path / name)) for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=1e-3, atol=1e-4)


def test_sigterm_to_every_process_saves_with_a_tower_frozen_and_losses_off(shards, tmp_path):
    more = ["--freeze=image", "--workers=1", "--batch-size=4"]
    more += ["--g2e-weight=0", "--e2r-weight=0", "--kd-weight=0"]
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
    rows = json_lines(tmp_path / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(1, saved + 1))
    assert all(row["loss"] == pytest.approx(row["e2e"]) for row in rows)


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
