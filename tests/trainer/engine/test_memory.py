import os
import sys

import psutil
import pytest
import torch

from schemas.errors import UserError
from tests.support.helpers import python
from tests.support.runs import flags
from trainer.config.training import RuntimeConfig
from trainer.engine import memory
from trainer.engine.ranks import World

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the limit is for Linux")


@pytest.mark.parametrize(("gib", "expected"), [(24, (8, True)), (80, (None, False))])
def test_a_large_model_on_a_small_device_gets_small_micro_batches(monkeypatch, gib, expected):
    large = torch.nn.Linear(21_000, 21_000, device="meta")
    world = World(torch.device("cpu"))
    monkeypatch.setattr(memory, "capacity", lambda _: gib * 2**30)
    fitted = memory.fit_to_device(RuntimeConfig(), large, world)
    assert (fitted.micro_batch_size, fitted.recompute_activations) == expected
    chosen = RuntimeConfig(micro_batch_size=2)
    assert memory.fit_to_device(chosen, large, world) == chosen


@linux_only
def test_an_allocation_beyond_the_capacity_fails_and_the_limit_is_lifted(monkeypatch):
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_DATA)
    monkeypatch.setattr(memory, "capacity", lambda _: process.memory_info().rss + 2**29)
    with (
        pytest.raises(UserError, match="out of memory"),
        memory.report_out_of_memory(World(torch.device("cpu"))),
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
    with pytest.raises(expected), memory.report_out_of_memory(World(torch.device("cpu"))):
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
    command = [*flags(shards, tmp_path, steps=1), "--batch-size=12000", "--precision=fp32"]
    result = python("-c", script, *command, check=False, env=os.environ | NO_GPU)
    assert result.returncode == 1
    assert "error: out of memory. Lower --micro-batch-size" in result.stderr
