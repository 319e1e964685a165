import os
import sys
from copy import deepcopy
from functools import cache

import psutil
import pytest
import torch

from schemas.errors import UserError
from schemas.shard_reader import ShardReader
from tests.support.helpers import python
from tests.support.runs import flags
from trainer.config.training import LossWeights, Recipe, RuntimeConfig
from trainer.engine import memory
from trainer.engine.optimizer import freeze_towers
from trainer.engine.ranks import World
from trainer.model.backbones import start_model
from trainer.pretraining.collate import make_batch
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.stream import Stream

CPU = torch.device("cpu")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the limit is for Linux")


@cache
def objective_without_weights(backbone):
    with torch.device("meta"):
        model = start_model(backbone, None, ["is a"])
    return Pretraining(model, deepcopy(model.towers), LossWeights())


def fitted(monkeypatch, backbone, gib, batch_size, **runtime):
    monkeypatch.setattr(memory, "capacity", lambda _: gib * 2**30)
    objective = objective_without_weights(backbone)
    return memory.fit_to_device(RuntimeConfig("bf16", **runtime), objective, batch_size, World(CPU))


@pytest.mark.parametrize(
    ("backbone", "gib", "batch_size", "sizes", "recomputes"),
    [
        ("ViT-B-32", 16, 32, [None], False),
        ("ViT-B-32", 80, 256, [None], False),
        ("ViT-B-32", 80, 2048, range(512, 1400), False),  # 1,400 samples would take 80 GiB
        ("paper", 80, 256, range(64, 160), False),  # as would 160 of these
        ("paper", 16, 32, range(8, 32), True),
        ("paper", 4, 32, [1], True),
    ],
)
def test_micro_batches_are_chosen_to_fit(monkeypatch, backbone, gib, batch_size, sizes, recomputes):
    runtime = fitted(monkeypatch, backbone, gib, batch_size)
    assert runtime.micro_batch_size in sizes and runtime.recompute_activations == recomputes


def test_a_users_micro_batch_size_stays(monkeypatch):
    assert fitted(monkeypatch, "paper", 4, 32, micro_batch_size=9) == RuntimeConfig("bf16", 9)


@pytest.mark.parametrize("freeze", ["none", "both"])
def test_the_estimate_covers_what_autograd_keeps(shards, freeze):
    reader = ShardReader(str(shards))
    model = start_model("tiny", None, reader.manifest.relations)
    freeze_towers(model, Recipe(freeze=freeze))
    batch = make_batch(Stream(reader, 128, seed=0), model.packer, model.config.relations, 0)
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: None):
        Pretraining(model, None, LossWeights())(batch)
    estimate = 128 * memory.sample_bytes(model, "fp32", recompute=False)
    assert estimate / 10 < sum(storage.nbytes() for storage in kept.values()) < estimate


@linux_only
def test_an_allocation_beyond_the_capacity_fails_and_the_limit_is_lifted(monkeypatch):
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_DATA)
    monkeypatch.setattr(memory, "capacity", lambda _: process.memory_info().rss + 2**29)
    with (
        pytest.raises(UserError, match="out of memory"),
        memory.report_out_of_memory(World(CPU)),
    ):
        torch.empty(process.memory_info().data + 2**30, dtype=torch.uint8)
    assert process.rlimit(psutil.RLIMIT_DATA) == limit


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("could not create a primitive", UserError),
        ("could not create a primitive descriptor for the matmul primitive", RuntimeError),
    ],
)
def test_only_onednns_failure_to_allocate_counts_as_out_of_memory(message, expected):
    with pytest.raises(expected), memory.report_out_of_memory(World(CPU)):
        raise RuntimeError(message)


@pytest.mark.slow
@linux_only
def test_a_run_that_is_out_of_memory_names_the_flag(shards, tmp_path):
    """It has its own process, because oneDNN can stay broken once one of its allocations fails."""
    script = (
        "import psutil\n"
        "from trainer import train\n"
        "from trainer.engine import memory\n"
        "memory.capacity = lambda _: psutil.Process().memory_info().rss + 2**29\n"
        "train.main()\n"
    )
    sizes = "--batch-size=12000", "--micro-batch-size=12000"
    command = [*flags(shards, tmp_path, steps=1), *sizes, "--precision=fp32"]
    result = python("-c", script, *command, check=False, env=os.environ | NO_GPU)
    assert result.returncode == 1
    assert "error: out of memory. Lower --micro-batch-size" in result.stderr
