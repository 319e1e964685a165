import pytest

from trainer.config.training import Recipe
from trainer.engine.optimizer import learning_rate_factor


def test_warm_up_then_cosine():
    factors = [learning_rate_factor(step, Recipe(steps=6, warmup_steps=2)) for step in range(6)]
    assert factors == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464], abs=1e-4)
