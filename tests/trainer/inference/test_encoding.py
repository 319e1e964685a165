"""Batched inference gives the reference's outputs, and does no work twice."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.random_queries import (
    QUERIES,
    TEXTS,
    assert_close,
    count_encoded,
    distinct_parts,
)
from tests.support.reference import noise, perturbed_model, y_and_r
from trainer.inference.encoding import TOKENS_PER_BATCH, encode_queries, encode_queries_by_model
from trainer.model import backbones
from trainer.model.backbones import TINY_CLIP, start_model
from trainer.model.queries import LazyImage, Query

MODEL = perturbed_model()
SAME_TOWERS = perturbed_model(fusion="small")
OTHER_TOWERS = perturbed_model(seed=1)
PLAIN_CLIP = start_model("tiny", None, [])  # it has MODEL's towers, and skips the fusion


@settings(max_examples=25)
@given(QUERIES, st.integers(1, 100), st.sampled_from([MODEL, PLAIN_CLIP]))
def test_any_batching_gives_the_same_outputs_and_encodes_each_part_once(queries, tokens, model):
    with patch.dict(TOKENS_PER_BATCH, cpu=tokens), count_encoded(model) as counts:
        y = encode_queries(model, queries)
    assert sum(counts) == len(distinct_parts(queries))
    assert_close((y, encode_queries(model, queries, want_r=True)), y_and_r(model, queries))


@settings(max_examples=8)
@given(QUERIES)
def test_models_share_a_pass_only_through_equal_towers(queries):
    for first, second, shares in [
        (MODEL, SAME_TOWERS, True),
        (SAME_TOWERS, MODEL, True),
        (PLAIN_CLIP, MODEL, True),
        (MODEL, OTHER_TOWERS, False),
    ]:
        with count_encoded(second) as second_passes:
            together = encode_queries_by_model([first, second], queries, "fp32")
        assert (not second_passes) == shares
        assert_close(together, [encode_queries(model, queries) for model in (first, second)])


@pytest.mark.parametrize(("other_size", "decoded_sizes"), [(48, [48]), (24, [48, 24])])
def test_two_models_decode_an_image_once_unless_their_sizes_differ(other_size, decoded_sizes):
    vision = TINY_CLIP["vision_cfg"] | {"image_size": other_size}
    with patch.object(backbones, "TINY_CLIP", TINY_CLIP | {"vision_cfg": vision}):
        other = perturbed_model(seed=1)
    sizes = []

    def load(size):
        sizes.append(size)
        return noise(0).load(size)

    queries = [Query(LazyImage(0, load), None, text) for text in TEXTS]
    with patch.dict(TOKENS_PER_BATCH, cpu=1):  # a batch for each query
        _, y = encode_queries_by_model([MODEL, other], queries, "fp32")
        assert sizes == decoded_sizes
        assert y.equal(encode_queries(other, queries))


def test_a_training_model_is_run_without_drop_path_and_stays_in_training_mode():
    model = perturbed_model().train()
    model.fusion.drop_path = 0.5
    queries = [Query(text, "is a") for text in TEXTS]
    assert_close(encode_queries(model, queries), encode_queries(MODEL, queries))
    assert model.training
