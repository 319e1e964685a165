import math

import pytest
import torch

from schemas.errors import UserError
from tests.support.helpers import write
from trainer.config.training import RunConfig
from trainer.engine.metrics_logger import MetricsLogger
from trainer.engine.ranks import World
from trainer.engine.run import Run


def log_after_resuming_at_step_1(folder, old_log, row):
    with Run(RunConfig(output=str(folder)), World(torch.device("cpu")), {}) as run:
        run.resumed_from, run.first_step = "a checkpoint", 1
        write(folder / "held_out.jsonl", old_log)
        with MetricsLogger(run, spec=None) as logger:
            logger.log_held_out(2, [row])


def test_a_resumed_log_drops_later_and_half_written_lines(tmp_path):
    old_log = '{"step": 1}\n{"step": 2}\n{"step": 3, "lo'
    log_after_resuming_at_step_1(tmp_path, old_log, {"loss": math.nan, "mix": {"a": 0.5}})
    expected = '{"step": 1}\n{"step": 2, "loss": null, "mix": {"a": 0.5}}\n'
    assert (tmp_path / "held_out.jsonl").read_text() == expected


@pytest.mark.parametrize("content", [b"notes\n", b'{"epoch": 1}\n', b"[1]\n", b'"\xff"\n'])
def test_a_file_that_is_no_log_is_refused_and_kept(tmp_path, content):
    with pytest.raises(UserError, match=r"held_out\.jsonl is in the way"):
        log_after_resuming_at_step_1(tmp_path, content, {})
    assert (tmp_path / "held_out.jsonl").read_bytes() == content
