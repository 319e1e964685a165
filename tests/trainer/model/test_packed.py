"""Blocks on packed sequences equal open_clip's, on every path that attention can take."""

import pytest
import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch._subclasses import FakeTensorMode

from tests.support.reference import assert_same_gradients, gradients
from trainer.engine.transfer import to_device
from trainer.model import packed
from trainer.model.packed import Packing, attend, attend_varlen, run_blocks
from trainer.model.packer import pack_tokens

WIDTH = 64


@pytest.fixture
def block():
    torch.manual_seed(0)
    return ResidualAttentionBlock(WIDTH, 4)


def test_pooled_attention_without_keys_and_values_equals_the_way_that_cuda_takes(block):
    torch.nn.init.normal_(block.attn.in_proj_bias)
    packing = Packing.from_lengths([2, 2, 5])
    x = torch.randn(9, WIDTH)
    pooled = torch.tensor([0, 3, 6])
    expected = attend(*packed._project_qkv(block, x, pooled), packing, causal=False)
    torch.testing.assert_close(packed._attend_without_kv(block, x, packing, pooled), expected)


def test_quick_gelu_blocks_equal_open_clips_in_values_and_gradients():
    torch.manual_seed(0)
    block = ResidualAttentionBlock(32, 4, ls_init_value=0.7, act_layer=QuickGELU)
    x = 3 * torch.randn(2, 5, 32)
    expected = block(x)
    expected.square().sum().backward()
    expected_gradients = gradients(block)
    actual = run_blocks([block], x.flatten(0, 1), Packing.from_lengths([5, 5])).view_as(x)
    actual.square().sum().backward()
    torch.testing.assert_close(actual, expected)
    assert_same_gradients(gradients(block), expected_gradients)


def test_drop_path_skips_whole_sequences_and_rescales_the_rest(block):
    torch.nn.init.zeros_(block.attn.out_proj.weight)  # so that only the MLP branch adds anything
    packing = Packing.from_lengths([3] * 1000)
    x = torch.randn(3000, WIDTH)
    without_drop = (run_blocks([block], x, packing) - x).view(1000, -1)
    computed_rows = []
    block.mlp.register_forward_hook(lambda _, rows, __: computed_rows.append(len(rows[0])))
    with_drop = (run_blocks([block], x, packing, drop_path=0.25) - x).view(1000, -1)
    is_kept = with_drop.any(1)
    assert 700 < is_kept.sum() < 800
    assert computed_rows == [3 * is_kept.sum()]
    torch.testing.assert_close(with_drop[is_kept], without_drop[is_kept] / 0.75)


def test_drop_path_follows_uneven_sequences_through_both_branches(block):
    lengths = [1, 2, 2, 5, 7, 7, 7, 9]
    x = torch.randn(sum(lengths), WIDTH)
    torch.manual_seed(1)
    outputs = run_blocks([block], x, Packing.from_lengths(lengths), drop_path=0.5).split(lengths)
    torch.manual_seed(1)
    scales = F.dropout(torch.ones(len(lengths), 2), 0.5)  # the same draw: [sequences, branches]
    assert len(scales.unique(dim=0)) > 2
    for rows, output, (attention, mlp) in zip(x.split(lengths), outputs, scales, strict=True):
        rows = rows + attention * block.attention(block.ln_1(rows)[None])[0]
        torch.testing.assert_close(output, rows + mlp * block.mlp(block.ln_2(rows)))


@pytest.mark.parametrize(("query_rows", "causal"), [(9, True), (3, False)])
def test_pytorch_accepts_the_call_of_the_cuda_kernel(query_rows, causal):
    """Checks only shapes and arguments. The next test checks the values, if there is a GPU."""
    packing = Packing.from_lengths([2, 3, 4])
    with FakeTensorMode(allow_non_fake_inputs=True):
        q = torch.empty(query_rows, 4, 16, dtype=torch.bfloat16)
        k = v = torch.empty(9, 4, 16, dtype=torch.bfloat16)
        assert attend_varlen(q, k, v, packing, causal).shape == q.shape


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(("query_rows", "causal"), [(60, False), (60, True), (4, False)])
def test_the_cuda_kernel_agrees_with_the_cpu(query_rows, causal):
    packing = Packing.from_lengths([3, 3, 14, 40])
    inputs = [torch.randn(rows, 4, 64) for rows in (query_rows, 60, 60)]
    results = []
    for device, dtype in (("cpu", torch.float32), ("cuda", torch.bfloat16)):
        q, k, v = (x.detach().to(device, dtype).requires_grad_() for x in inputs)
        result = attend(q, k, v, to_device(packing, torch.device(device)), causal)
        result.square().sum().backward()
        results.append([x.float().cpu() for x in (result, q.grad, k.grad, v.grad)])
    torch.testing.assert_close(*results, rtol=0.05, atol=0.15)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_sums_the_gradients_of_a_token_that_2000_texts_share(block):
    device = torch.device("cuda")
    inputs = to_device(pack_tokens(None, [(0, word) for word in range(1, 2001)]), device)
    x = torch.randn(2001, WIDTH, device=device, requires_grad=True)
    found = []
    for is_bf16 in (False, True):
        with torch.autocast("cuda", torch.bfloat16, enabled=is_bf16):
            y = run_blocks([block.to(device)], x, inputs.packing, causal_prefixes=inputs.prefixes)
        found.append(torch.autograd.grad(y[1::2].sum(), x)[0][0])
    exact, rounded = found
    assert (rounded - exact).norm() < 0.02 * exact.norm()
