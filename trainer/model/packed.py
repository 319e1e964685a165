"""Runs open_clip's residual blocks on sequences that lie end to end, with no padding.

T: tokens of all sequences, N: sequences, W: width, H: heads, D: width of a head.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from torch.utils.checkpoint import checkpoint


class Packing(NamedTuple):
    """Where the sequences begin and end. Sorted by length, they form few groups."""

    groups: tuple[tuple[int, int], ...]  # how many neighbours, of which length
    starts: Tensor  # [N + 1]
    owners: Tensor  # [T], the sequence that each token belongs to

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "Packing":
        return cls(
            tuple((len(list(same)), length) for length, same in groupby(lengths)),
            torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32),
            torch.from_numpy(np.repeat(np.arange(len(lengths)), lengths)),
        )


def run_blocks(
    blocks: Sequence[nn.Module] | nn.ModuleList,
    x_TW: Tensor,
    packing: Packing,
    *,
    causal: bool = False,
    read_N: Tensor | None = None,
    drop_path: float = 0.0,
    recompute: bool = False,
) -> Tensor:
    """All tokens; or with `read_N`, one a sequence, which is then all that the last block computes.

    A token read from a causal sequence must be its last.
    """
    for depth, block in enumerate(blocks, 1):
        arguments = (
            block,
            x_TW,
            packing,
            causal,
            read_N if depth == len(blocks) else None,
            drop_path,
        )
        if recompute and torch.is_grad_enabled():
            x_TW = checkpoint(_run_block, *arguments, use_reentrant=False)
        else:
            x_TW = _run_block(*arguments)
    return x_TW


def _run_block(
    block: Any, x: Tensor, packing: Packing, causal: bool, read: Tensor | None, drop_path: float
) -> Tensor:
    attention, normed, width = block.attn, block.ln_1(x), x.shape[1]
    weight, bias, heads = attention.in_proj_weight, attention.in_proj_bias, attention.num_heads
    if read is None:
        q, k, v = F.linear(normed, weight, bias).unflatten(1, (3, heads, -1)).unbind(1)
    else:
        x, causal = x[read], False
        q = F.linear(normed[read], weight[:width], bias[:width]).unflatten(1, (heads, -1))
        k, v = F.linear(normed, weight[width:], bias[width:]).unflatten(1, (2, heads, -1)).unbind(1)

    def add(x: Tensor, branch: Tensor) -> Tensor:
        if not drop_path:
            return x + branch
        kept = F.dropout(x.new_ones(len(packing.starts) - 1, 1), drop_path)
        return torch.addcmul(x, branch, kept[packing.owners] if read is None else kept)

    x = add(x, block.ls_1(attention.out_proj(attend(q, k, v, packing, causal).flatten(1))))
    return add(x, block.ls_2(block.mlp(block.ln_2(x))))


def attend(q: Tensor, k_THD: Tensor, v_THD: Tensor, packing: Packing, causal: bool) -> Tensor:
    """Attention within each sequence. `q` has a row for every token, or one for each sequence."""
    if q.is_cuda and q.dtype == torch.bfloat16 and q.shape[2] % 8 == 0:
        return attend_fused(q, k_THD, v_THD, packing, causal)
    sizes = [count * length for count, length in packing.groups]
    query_sizes = sizes if len(q) == len(k_THD) else [count for count, _ in packing.groups]
    groups = zip(q.split(query_sizes), k_THD.split(sizes), v_THD.split(sizes), strict=True)
    results = []
    for (count, _), group in zip(packing.groups, groups, strict=True):
        q_group, k, v = (x.unflatten(0, (count, -1)).transpose(1, 2) for x in group)
        result = F.scaled_dot_product_attention(q_group, k, v, is_causal=causal)
        results.append(result.transpose(1, 2).flatten(0, 1))
    return torch.cat(results)


def attend_fused(q: Tensor, k: Tensor, v: Tensor, packing: Packing, causal: bool) -> Any:
    """One FlashAttention kernel for all lengths. It exists only on CUDA, in half precision."""
    starts, longest = packing.starts, max(length for _, length in packing.groups)
    query_starts, longest_query = starts, longest
    if len(q) < len(k):
        query_starts, longest_query = torch.arange(len(q) + 1, device=q.device).int(), 1
    window = (-1, 0) if causal else (-1, -1)
    return varlen_attn(q, k, v, query_starts, starts, longest_query, longest, window_size=window)
