from unittest.mock import ANY

import open_clip
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch._subclasses import FakeTensorMode

from schemas.errors import UserError
from tests.support.reference import (
    assert_same_gradients,
    encode,
    gradients,
    noise,
    stirred_model,
    y_and_r,
)
from trainer.engine.loader import to_device
from trainer.inference import encoding
from trainer.model import backbones, packed
from trainer.model.backbones import TINY_CLIP, start_model
from trainer.model.feature_cache import FeatureCache
from trainer.model.packed import Packing, attend, attend_fused, run_blocks
from trainer.model.queries import LazyImage, Query

TEXTS = ["dog", "a small red circle!", "a small dog", "is a", "Café & crème", "word " * 200]
PARTS = st.one_of(st.none(), st.sampled_from(TEXTS), st.integers(0, 3).map(noise))
QUERIES = st.lists(
    st.builds(Query, PARTS, st.sampled_from([None, "is a", "near"]), PARTS).filter(
        lambda query: query.head or query.tail
    ),
    min_size=1,
    max_size=8,
)
MODEL = stirred_model()
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@settings(max_examples=25)
@given(QUERIES, st.booleans(), st.sampled_from(["full", "small"]))
def test_packed_equals_padded_in_values_and_gradients(queries, recompute, fusion):
    model = stirred_model(fusion=fusion)
    if recompute:
        model.recompute_activations()
    answers = model(model.packer.pack({"y": queries, "r": queries}, r=["r"]))
    ours = torch.cat([answers["y"], answers["r"]], 1)
    probe = torch.randn_like(ours)
    (ours * probe).sum().backward()
    our_gradients = {name: g for name, g in gradients(model).items() if g.any()}
    expected = torch.cat(y_and_r(model, queries), 1)
    (expected * probe).sum().backward()
    torch.testing.assert_close(ours, expected, rtol=0, atol=2e-5)
    assert_same_gradients(our_gradients, gradients(model))


@settings(max_examples=25)
@given(QUERIES, st.integers(1, 100))
def test_any_batching_gives_the_same_answers_and_encodes_each_part_once(queries, budget):
    encoded = []
    hook = MODEL.towers.register_forward_hook(
        lambda _, __, out: encoded.append(len(out.embeddings))
    )
    with pytest.MonkeyPatch.context() as patch, hook:
        patch.setitem(encoding.TOKENS_PER_BATCH, "cpu", budget)
        y = encoding.encode_queries(MODEL, queries)
    assert sum(encoded) == len({part for query in queries for part in query.parts})
    ours = torch.stack([y, encoding.encode_queries(MODEL, queries, r=True)])
    torch.testing.assert_close(ours, torch.stack(y_and_r(MODEL, queries)), rtol=0, atol=2e-5)


def test_no_padding_is_computed_and_nothing_twice():
    rows = {}
    model = stirred_model()
    watched = {"text": model.towers.clip.transformer.resblocks[0], "first": model.fusion.blocks[0]}
    for name, block in (watched | {"last": model.fusion.blocks[-1]}).items():
        block.mlp.register_forward_hook(lambda _, x, __, name=name: rows.update({name: len(x[0])}))
    model(model.packer.pack({"y": [Query("dog", "is a"), Query(noise(0), None, "dog")] * 3}))
    dog, is_a, image = 3, 4, 16  # the texts share their start mark
    assert rows == {"text": dog + is_a - 1, "first": (2 + dog) + (2 + image + dog), "last": 2}


@settings(max_examples=25)
@given(st.lists(QUERIES, min_size=2, max_size=3), st.sampled_from([0, 5000, 10**9]))
def test_remembered_towers_give_the_same_answers_and_work_once_while_there_is_room(batches, room):
    model, encoded = stirred_model(), []
    model.feature_cache = FeatureCache(model.towers, room)
    model.towers.register_forward_hook(lambda _, __, out: encoded.append(len(out.embeddings)))
    for queries in batches:
        inputs = model.packer.pack({"y": queries})
        torch.testing.assert_close(model(inputs)["y"], MODEL(inputs)["y"], rtol=0, atol=2e-5)
    parts = [{part for query in queries for part in query.parts} for queries in batches]
    assert sum(encoded) == {0: sum(map(len, parts)), 10**9: len(set().union(*parts))}.get(room, ANY)


@settings(max_examples=8)
@given(QUERIES)
def test_models_share_a_pass_through_equal_towers_only(queries):
    models = [MODEL, stirred_model(fusion="small"), stirred_model(seed=1)]
    for pair in (models[:2], models[1::-1], models[::2]):
        for ours, model in zip(
            encoding.encode_queries_by_model(pair, queries, "fp32"), pair, strict=True
        ):
            torch.testing.assert_close(
                ours, encoding.encode_queries(model, queries), rtol=0, atol=2e-5
            )
    assert [MODEL.towers.equals(model.towers) for model in models] == [True, True, False]


def test_two_models_decode_an_image_once_unless_their_sizes_differ(monkeypatch):
    vision = TINY_CLIP["vision_cfg"] | {"image_size": 24}
    with monkeypatch.context() as patch:
        patch.setattr(backbones, "TINY_CLIP", TINY_CLIP | {"vision_cfg": vision})
        smaller, sizes = stirred_model(), []
    monkeypatch.setitem(encoding.TOKENS_PER_BATCH, "cpu", 1)
    image = LazyImage(0, lambda size: sizes.append(size) or noise(0).load(size))
    queries = [Query(image, None, text) for text in TEXTS]
    for other, decoded in ((stirred_model(seed=1), [48]), (smaller, [48, 24])):
        expected = encoding.encode_queries(other, queries)
        sizes.clear()
        ours = encoding.encode_queries_by_model([MODEL, other], queries, "fp32")[1]
        assert sizes == decoded and ours.equal(expected)


@settings(max_examples=8)
@given(QUERIES, st.floats(0.01, 1000))
def test_the_small_fusion_keeps_a_lone_entity_near_clip_whatever_it_learns(queries, size):
    model, parts = stirred_model(fusion="small"), [part for q in queries for part in q.parts]
    model.projection.data *= size
    y = encoding.encode_queries(model, list(map(Query.alone, parts)))
    assert (y * torch.stack([encode(model, part)[0] for part in parts])).sum(1).min() > 0.9987


def test_step_0_equals_clip():
    model = start_model("tiny", None, ["is a"])
    queries = [
        Query(noise(1)),
        Query(tail="a dog"),
        Query("a dog", "is a"),
        Query(noise(1), None, "a dog"),
    ]
    image, text = encode(model, noise(1))[0], encode(model, "a dog")[0]
    expected = torch.stack([image, text, text, (image + text) / (image + text).norm()])
    torch.testing.assert_close(model(model.packer.pack({"y": queries}))["y"], expected)
    torch.testing.assert_close(
        encoding.encode_queries(model, queries), expected
    )  # skips the fusion


def test_tokens_are_open_clips():
    for text in [*TEXTS, "", "it 's <b>&amp;"]:
        expected = open_clip.tokenize([text])[0]
        assert MODEL.packer.tokens(text) == tuple(expected[: expected.argmax() + 1].tolist())


def test_the_read_tokens_attend_alike_in_the_way_that_cuda_takes():
    block, packing = stirred_model().fusion.blocks[0], Packing.of([2, 2, 5])
    torch.nn.init.normal_(block.attn.in_proj_bias)
    x, read = torch.randn(9, 64), torch.tensor([0, 3, 6])
    projected = attend(*packed._project(block, x, read), packing, causal=False)
    torch.testing.assert_close(packed._attend_unprojected(block, x, packing, read), projected)


def test_quick_gelu_blocks_equal_open_clips_in_values_and_gradients():
    block = ResidualAttentionBlock(32, 4, ls_init_value=0.7, act_layer=QuickGELU)
    x, found = 3 * torch.randn(2, 5, 32), []
    for run in (block, lambda x: run_blocks([block], x.flatten(0, 1), Packing.of([5, 5]))):
        y = run(x).view_as(x)
        y.square().sum().backward()
        found.append((y, gradients(block)))
    torch.testing.assert_close(found[0][0], found[1][0])
    assert_same_gradients(found[0][1], found[1][1])


def test_drop_path_drops_whole_sequences_and_rescales_the_rest():
    block = stirred_model().fusion.blocks[0]
    torch.nn.init.zeros_(block.attn.out_proj.weight)
    x, packing = torch.randn(3000, 64), Packing.of([3] * 1000)
    full = (run_blocks([block], x, packing) - x).view(1000, -1)
    computed = []
    block.mlp.register_forward_hook(lambda _, rows, __: computed.append(len(rows[0])))
    dropped = (run_blocks([block], x, packing, drop_path=0.25) - x).view(1000, -1)
    kept = dropped.any(1)
    assert 700 < kept.sum() < 800 and computed == [3 * kept.sum()]
    torch.testing.assert_close(dropped[kept], full[kept] / 0.75)


def test_drop_path_follows_uneven_sequences_through_both_branches():
    block, lengths = stirred_model().fusion.blocks[0], [1, 2, 2, 5, 7, 7, 7, 9]
    x = torch.randn(sum(lengths), 64)
    torch.manual_seed(1)
    ours = run_blocks([block], x, Packing.of(lengths), drop_path=0.5)
    torch.manual_seed(1)
    scales = torch.nn.functional.dropout(torch.ones(len(lengths), 2), 0.5)
    assert len(scales.unique(dim=0)) > 2
    for rows, found, scale in zip(x.split(lengths), ours.split(lengths), scales, strict=True):
        rows = rows + scale[0] * block.attention(block.ln_1(rows)[None])[0]
        torch.testing.assert_close(found, rows + scale[1] * block.mlp(block.ln_2(rows)))


@pytest.mark.parametrize(
    ("backbone", "weights", "cause"),
    [
        ("ViT-Z-1", None, "unknown"),
        ("RN50", "openai", "not supported"),
        ("ViT-B-16-SigLIP", None, "not supported"),
        ("ViT-B-32", "opnai", "one of: "),
        ("tiny", "openai", "no pretrained weights"),
    ],
)
def test_a_wrong_backbone_is_named(backbone, weights, cause):
    with pytest.raises(UserError, match=cause):
        start_model(backbone, weights, [])


@pytest.mark.parametrize("queries", [9, 3])
def test_pytorch_accepts_the_call_of_the_cuda_kernel(queries):
    """Shapes and arguments only. The next test checks its values, where there is a GPU."""
    packing = Packing.of([2, 3, 4])
    with FakeTensorMode(allow_non_fake_inputs=True):
        q, k = (torch.empty(rows, 4, 16, dtype=torch.bfloat16) for rows in (queries, 9))
        assert attend_fused(q, k, k, packing, causal=queries == 9).shape == q.shape


@cuda
@pytest.mark.parametrize(("queries", "causal"), [(60, False), (60, True), (4, False)])
def test_the_cuda_kernel_agrees_with_the_cpu(queries, causal):
    packing, results = Packing.of([3, 3, 14, 40]), []
    inputs = [torch.randn(rows, 4, 64) for rows in (queries, 60, 60)]
    for device, dtype in (("cpu", torch.float32), ("cuda", torch.bfloat16)):
        q, k, v = (x.detach().to(device, dtype).requires_grad_() for x in inputs)
        result = attend(q, k, v, to_device(packing, torch.device(device)), causal)
        result.square().sum().backward()
        results.append([x.float().cpu() for x in (result, q.grad, k.grad, v.grad)])
    torch.testing.assert_close(*results, rtol=0.05, atol=0.15)
