import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import UserError, require
from tests.support.helpers import ROOT
from tests.support.runs import flags, losses
from tests.support.stores import wait_for
from trainer.engine.loader import load_batches
from trainer.engine.transfer import FlatBatch

CPU = torch.device("cpu")


def fails_at_step_8(step):
    require(step < 8, "a damaged shard")
    return {"step": torch.tensor(step), "pixels": torch.full((3_000_001,), step, dtype=torch.uint8)}


def dies(_step):
    os.kill(os.getpid(), signal.SIGKILL)


def hangs_after_step_0(step):
    time.sleep(600 * step)
    return os.getpid()


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 5), max_size=3))
    dtype = draw(st.sampled_from([torch.bool, torch.uint8, torch.int32, torch.int64, torch.float]))
    values = torch.randint(100, shape, generator=torch.Generator().manual_seed(len(shape)))
    return values.to(dtype).transpose(0, -1)


@given(st.lists(st.tuples(tensors(), st.integers(), st.dictionaries(st.text(), tensors()))))
def test_a_flat_batch_gives_back_its_tensors(batch):
    torch.testing.assert_close(FlatBatch.of(batch).unflatten(), batch, rtol=0, atol=0)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_batches_come_in_order_and_a_user_error_has_no_traceback(workers):
    batches = load_batches(fails_at_step_8, range(3, 12), workers, CPU)
    torch.testing.assert_close(
        [next(batches) for _ in range(5)], [fails_at_step_8(step) for step in range(3, 8)]
    )
    with pytest.raises(UserError, match=r"^a damaged shard$"):
        next(batches)


@pytest.mark.slow
def test_a_killed_worker_is_reported():
    with pytest.raises(UserError, match="lower --workers"):
        next(load_batches(dies, range(1), 5, CPU))


@pytest.mark.slow
def test_closing_the_loader_ends_a_worker_that_hangs():
    batches = load_batches(hangs_after_step_0, range(2), 1, CPU)
    worker = psutil.Process(next(batches))
    batches.close()
    wait_for(lambda: not worker.is_running())


@pytest.mark.slow
def test_32_micro_batches_pass_through_a_worker_with_few_open_files(shards, tmp_path):
    more = ["--batch-size=32", "--micro-batch-size=1", "--workers=1"]
    command = [sys.executable, "-m", "trainer.train", *flags(shards, tmp_path, 2), *more]
    limited = ["bash", "-c", 'ulimit -n 256; exec "$@"', "-", *command]
    subprocess.run(limited, cwd=ROOT, check=True, timeout=120)
    assert len(losses(tmp_path)) == 2
