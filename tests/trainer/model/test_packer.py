"""The packer's tokens and index tensors."""

import open_clip
import pytest

from tests.support.random_queries import TEXTS
from tests.support.reference import noise
from trainer.model.packer import Packer, Role
from trainer.model.queries import Query

PACKER = Packer(image_size=48, image_tokens=16, context_length=77)


@pytest.mark.parametrize("text", [*TEXTS, "", "it 's <b>&amp;"], ids=lambda text: text[:20])
def test_tokens_are_open_clips(text):
    padded = open_clip.tokenize([text])[0]
    assert PACKER.tokens(text) == tuple(padded[: padded.argmax() + 1].tolist())


def test_the_example_in_the_docstring_of_pack_queries():
    image = noise(0)
    queries = {"y": [Query(image, "is a")] * 2, "r": [Query(image)]}
    fusion = PACKER.pack(queries, r_names=["r"]).fusion
    patches = list(range(2, 18))
    assert fusion.token_rows.tolist() == [0, *patches, 21, 0, *patches, 1]
    assert fusion.roles.tolist() == [Role.READ_OUT, *[Role.HEAD] * 16, Role.RELATION] * 2
    assert fusion.pooled.tolist() == [0, 35]  # the first read-out, and the second relation
    assert fusion.is_single_entity.tolist() == [False, True]
    assert fusion.y_sequences["y"].tolist() == [0, 0]
    assert fusion.r_sequences["r"].tolist() == [1]
