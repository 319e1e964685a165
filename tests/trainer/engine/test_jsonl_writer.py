import math

import pytest

from schemas.errors import UserError
from tests.support.helpers import write
from trainer.engine.jsonl_writer import JsonlWriter


def test_a_resumed_log_drops_later_and_half_written_lines(tmp_path):
    log = write(tmp_path / "log.jsonl", '{"step": 1}\n{"step": 2}\n{"step": 3, "lo')
    JsonlWriter(str(log), last_step=1).append([{"step": 2, "loss": math.nan, "mix": {"a": 0.5}}])
    assert log.read_text() == '{"step": 1}\n{"step": 2, "loss": null, "mix": {"a": 0.5}}\n'


@pytest.mark.parametrize("content", [b"notes\n", b'{"epoch": 1}\n', b"[1]\n", b'"\xff"\n'])
def test_a_file_that_is_no_log_is_refused_and_kept(tmp_path, content):
    log = write(tmp_path / "log.jsonl", content)
    with pytest.raises(UserError, match=r"log\.jsonl"):
        JsonlWriter(str(log), last_step=1)
    assert log.read_bytes() == content
