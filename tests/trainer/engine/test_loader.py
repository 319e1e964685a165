import pytest
import torch

from schemas.errors import UserError, require
from trainer.engine.loader import load_batches


def fails_at_step_5(step):
    require(step < 5, "a damaged shard")
    return {"step": torch.tensor(step)}


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_batches_come_in_order_and_a_user_error_has_no_traceback(workers):
    batches = load_batches(fails_at_step_5, range(3, 9), workers, torch.device("cpu"))
    assert [next(batches)["step"].item() for _ in range(2)] == [3, 4]
    with pytest.raises(UserError, match=r"^a damaged shard$"):
        next(batches)
