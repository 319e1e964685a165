"""The packed model gives the Y and R of the padded reference."""

import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.random_queries import QUERIES, assert_close
from tests.support.reference import (
    assert_same_gradients,
    encode,
    gradients,
    noise,
    perturbed_model,
    y_and_r,
)
from trainer.inference.encoding import encode_queries
from trainer.model.backbones import start_model
from trainer.model.queries import Query


@settings(max_examples=25)
@given(QUERIES, st.booleans(), st.sampled_from(["full", "small"]))
def test_packed_equals_padded_in_values_and_gradients(queries, recompute, fusion):
    model = perturbed_model(fusion=fusion)
    model.towers.recompute = model.fusion.recompute = recompute
    outputs = model(model.packer.pack({"y": queries, "r": queries}, r_names=["r"]))
    packed = torch.cat([outputs["y"], outputs["r"]], 1)
    direction = torch.randn_like(packed)
    (packed * direction).sum().backward()
    packed_gradients = {name: g for name, g in gradients(model).items() if g.any()}
    padded = torch.cat(y_and_r(model, queries), 1)
    (padded * direction).sum().backward()
    assert_close(packed, padded)
    assert_same_gradients(packed_gradients, gradients(model))


def test_no_padding_is_computed_and_nothing_twice():
    model = perturbed_model()
    blocks = {
        "text": model.towers.clip.transformer.resblocks[0],
        "first": model.fusion.blocks[0],
        "last": model.fusion.blocks[-1],
    }
    rows = {}
    for name, block in blocks.items():
        block.mlp.register_forward_hook(lambda _, x, __, name=name: rows.update({name: len(x[0])}))
    model(model.packer.pack({"y": [Query("dog", "is a"), Query(noise(0), None, "dog")] * 3}))
    dog, is_a, image = 3, 4, 16  # their numbers of tokens
    assert rows == {
        "text": dog + is_a - 1,  # they share the start token
        "first": (2 + dog) + (2 + image + dog),  # each sequence has a read-out and a relation
        "last": 2,  # one pooled token for each distinct query
    }


@settings(max_examples=8)
@given(QUERIES, st.floats(0.01, 1000))
def test_the_small_fusion_keeps_a_single_entity_near_clip_whatever_it_learns(queries, factor):
    model = perturbed_model(fusion="small")
    model.projection.data *= factor
    parts = [part for query in queries for part in query.parts]
    y = encode_queries(model, [Query.alone(part) for part in parts])
    clip_embeddings = torch.stack([encode(model, part)[0] for part in parts])
    assert (y * clip_embeddings).sum(1).min() > 0.9987


def test_an_untrained_model_equals_clip():
    model = start_model("tiny", None, ["is a"])
    image, text = encode(model, noise(1))[0], encode(model, "a dog")[0]
    y_of = {
        Query(noise(1)): image,
        Query(tail="a dog"): text,
        Query("a dog", "is a"): text,
        Query(noise(1), None, "a dog"): F.normalize(image + text, dim=0),
    }
    queries, expected = list(y_of), torch.stack(list(y_of.values()))
    torch.testing.assert_close(model(model.packer.pack({"y": queries}))["y"], expected)
    torch.testing.assert_close(encode_queries(model, queries), expected)  # which skips the fusion
