"""Runs open_clip's residual blocks on sequences that lie end to end, with no padding.

T: tokens of all sequences, N: sequences, W: width, H: heads, D: width of a head.
"""

from collections.abc import Iterable, Sequence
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


class Shared(NamedTuple):
    """Causal sequences that begin alike have the same values there, so those are rows only once."""

    rows: Tensor  # [T], each token's row
    tokens: Tensor  # for each row, one of its tokens


def run_blocks(
    blocks: Sequence[nn.Module] | nn.ModuleList,
    x_TW: Tensor,
    packing: Packing,
    *,
    causal: Shared | None = None,
    read_N: Tensor | None = None,
    drop_path: float = 0.0,
    recompute: bool = False,
) -> Tensor:
    """All tokens; or with `read_N`, one a sequence, which is then all that the last block computes.

    `causal` sequences come as their shared rows, and a token read from one must be its last.
    """
    for depth, block in enumerate(blocks, 1):
        read = read_N if depth == len(blocks) else None
        if causal and read is not None:
            x_TW, causal = x_TW.index_select(0, causal.rows), None
        arguments = block, x_TW, packing, causal, read, drop_path
        if recompute and torch.is_grad_enabled():
            x_TW = checkpoint(_run_block, *arguments, use_reentrant=False)
        else:
            x_TW = _run_block(*arguments)
    return x_TW.index_select(0, causal.rows) if causal else x_TW


def _run_block(
    block: Any,
    x: Tensor,
    packing: Packing,
    causal: Shared | None,
    read: Tensor | None,
    drop_path: float,
) -> Tensor:
    project, finish = getattr(block, "compiled_halves", (_project, _finish))
    if read is not None and not x.is_cuda:
        attended = _attend_unprojected(block, x, packing, read).flatten(1)
    elif causal:
        q, k, v = (rows.index_select(0, causal.rows) for rows in project(block, x, read))
        attended = attend(q, k, v, packing, True).flatten(1).index_select(0, causal.tokens)
    else:
        q, k, v = project(block, x, read)
        attended = attend(q, k, v, packing, False).flatten(1)
    kept = None
    if drop_path:
        kept = F.dropout(x.new_ones(len(packing.starts) - 1, 2), drop_path)
        kept = kept[packing.owners] if read is None else kept
    return finish(block, x if read is None else x[read], attended, kept)


def _project(block: Any, x: Tensor, read: Tensor | None) -> tuple[Tensor, ...]:
    """Queries, keys and values, each [rows, H, D]."""
    attention, normed, width = block.attn, block.ln_1(x), x.shape[1]
    weight, bias, heads = attention.in_proj_weight, attention.in_proj_bias, attention.num_heads
    if read is None:
        return F.linear(normed, weight, bias).unflatten(1, (3, heads, -1)).unbind(1)
    q = F.linear(normed[read], weight[:width], bias[:width]).unflatten(1, (heads, -1))
    return q, *F.linear(normed, weight[width:], bias[width:]).unflatten(1, (2, heads, -1)).unbind(1)


def _attend_unprojected(block: Any, x: Tensor, packing: Packing, read: Tensor) -> Tensor:
    """The read tokens' attention, with no key or value computed for any token.

    The key's matrix moves onto each head's one query, and the value's onto its weighted mean. The
    key's bias cancels in the softmax. FlashAttention takes no heads this wide, so CUDA does not.
    """
    attention, normed = block.attn, block.ln_1(x)
    heads, width = attention.num_heads, x.shape[1]
    to_query, to_key, to_value = attention.in_proj_weight.view(3, heads, -1, width)
    query_bias, _, value_bias = attention.in_proj_bias.view(3, heads, -1)
    q_NHD = torch.einsum("nw,hdw->nhd", normed[read], to_query) + query_bias
    probes_NHW = torch.einsum("nhd,hdw->nhw", q_NHD * q_NHD.shape[2] ** -0.5, to_key)
    counts, sizes = zip(*((n, n * length) for n, length in packing.groups), strict=True)
    means = []
    for probes, rows in zip(probes_NHW.split(counts), normed.split(sizes), strict=True):
        tokens = rows.view(len(probes), -1, width)
        means.append((probes @ tokens.mT).softmax(2) @ tokens)
    return torch.einsum("nhw,hdw->nhd", torch.cat(means), to_value) + value_bias


def _finish(block: Any, x: Tensor, attended: Tensor, kept: Tensor | None) -> Tensor:
    """The two residual branches. `kept` scales each, for drop path."""
    branch = block.ls_1(block.attn.out_proj(attended))
    x = x + branch if kept is None else torch.addcmul(x, branch, kept[:, :1])
    branch = block.ls_2(block.mlp(block.ln_2(x)))
    return x + branch if kept is None else torch.addcmul(x, branch, kept[:, 1:])


def compile_blocks(blocks: Iterable[Any]) -> None:
    """Only attention sees the borders, so what surrounds it compiles once, for any token count."""
    halves = tuple(torch.compile(half, dynamic=True) for half in (_project, _finish))
    for block in blocks:
        block.compiled_halves = halves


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
