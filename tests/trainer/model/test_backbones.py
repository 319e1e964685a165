"""How a model starts from a backbone."""

import pytest
import torch

from schemas.errors import UserError
from trainer.model.backbones import start_model, starting_clip


@pytest.mark.parametrize(
    ("backbone", "pretrained", "cause"),
    [
        ("ViT-Z-1", None, "unknown"),
        ("RN50", "openai", "not supported"),
        ("ViT-B-16-SigLIP", None, "not supported"),
        ("ViT-B-32", "opnai", "one of: "),
        ("tiny", "openai", "no pretrained weights"),
    ],
)
def test_a_wrong_backbone_is_named(backbone, pretrained, cause):
    with pytest.raises(UserError, match=cause):
        start_model(backbone, pretrained, [])


def test_tiny_has_the_same_towers_whatever_the_runs_seed():
    torch.manual_seed(1)
    model = start_model("tiny", None, [])
    torch.manual_seed(2)
    teacher = starting_clip(model.config)
    torch.testing.assert_close(teacher.state_dict(), model.towers.clip.state_dict(), rtol=0, atol=0)
