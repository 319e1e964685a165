"""Runs open_clip's residual blocks on sequences that lie end to end, with no padding.

T: tokens of all sequences, N: sequences, W: width, H: heads, D: width of a head.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU
from torch import Tensor, nn
from torch.nn.attention.varlen import varlen_attn
from torch.utils.checkpoint import checkpoint

QUICK_GELU_SLOPE = 1.702


class Packing(NamedTuple):
    """Where the sequences begin and end. Sorted by length, they form few groups."""

    groups: tuple[tuple[int, int], ...]  # how many neighbours, of which length
    starts: Tensor  # [N + 1]

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "Packing":
        return cls(
            tuple((len(list(same)), length) for length, same in groupby(lengths)),
            torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32),
        )

    @classmethod
    def even(cls, count: int, length: int, device: torch.device) -> "Packing":
        return cls(((count, length),), torch.arange(count + 1, device=device).int() * length)


class SharedPrefixes(NamedTuple):
    """Causal sequences that begin alike have the same values there, so those are rows only once."""

    rows: Tensor  # [T], each token's row
    tokens: Tensor  # for each row, one of its tokens


class DropPathMask(NamedTuple):
    """The rows that a residual branch reaches under drop path. The others cost no time."""

    rows: Tensor | None = None  # None is all
    scale: float = 1.0

    def of(self, x: Tensor) -> Tensor:
        return x if self.rows is None else x.index_select(0, self.rows)

    def add(self, x: Tensor, branch: Tensor) -> Tensor:
        if self.rows is None:
            return x + branch
        return x.index_add(0, self.rows, branch.to(x.dtype), alpha=self.scale)


def _draw_survivors(packing: Packing, drop_path: float, by_token: bool) -> list[DropPathMask]:
    """For a block's two branches. Drawn on the host, which so need not wait for their number."""
    if not drop_path:
        return [DropPathMask()] * 2
    kept = F.dropout(torch.ones(len(packing.starts) - 1, 2), drop_path).numpy()
    if by_token:
        counts, lengths = zip(*packing.groups, strict=True)
        kept = kept.repeat(np.repeat(lengths, counts), 0)
    found = [torch.from_numpy(np.flatnonzero(branch)) for branch in kept.T]
    if packing.starts.is_cuda:
        found = [rows.pin_memory().to(packing.starts.device, non_blocking=True) for rows in found]
    return [DropPathMask(rows, 1 / (1 - drop_path)) for rows in found]


def run_blocks(
    blocks: Sequence[nn.Module] | nn.ModuleList,
    x_TW: Tensor,
    packing: Packing,
    *,
    causal: SharedPrefixes | None = None,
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
        survivors = _draw_survivors(packing, drop_path, by_token=read is None)
        arguments = block, x_TW, packing, causal, read, survivors
        if recompute and torch.is_grad_enabled():
            x_TW = checkpoint(_run_block, *arguments, use_reentrant=False)
        else:
            x_TW = _run_block(*arguments)
    return x_TW.index_select(0, causal.rows) if causal else x_TW


def _run_block(
    block: Any,
    x: Tensor,
    packing: Packing,
    causal: SharedPrefixes | None,
    read: Tensor | None,
    survivors: list[DropPathMask],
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
    return finish(block, x if read is None else x[read], attended, *survivors)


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


def _finish(
    block: Any, x: Tensor, attended: Tensor, first: DropPathMask, second: DropPathMask
) -> Tensor:
    """The two residual branches."""
    x = first.add(x, block.ls_1(block.attn.out_proj(first.of(attended))))
    return second.add(x, block.ls_2(_mlp(block.mlp, block.ln_2(second.of(x)))))


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    """QuickGELU is a stretched SiLU. Stretching the narrow sides leaves one pass over the wide."""
    if not isinstance(mlp.gelu, QuickGELU):
        return mlp(x)
    slope, up, down = QUICK_GELU_SLOPE, mlp.c_fc, mlp.c_proj
    wide = F.silu(F.linear(slope * x, up.weight, slope * up.bias))
    return F.linear(wide, down.weight, slope * down.bias) / slope


def compile_blocks(blocks: Iterable[Any]) -> None:
    """Only attention sees the borders, so what surrounds it compiles once, for any token count."""
    # Three kinds of block, with and without gradients, need about all of the default 8 graphs.
    torch.compiler.config.recompile_limit = 32
    halves = tuple(torch.compile(half, dynamic=True) for half in (_project, _finish))
    for block in blocks:
        block.compiled_halves = halves


def attend(q: Tensor, k_THD: Tensor, v_THD: Tensor, packing: Packing, causal: bool) -> Tensor:
    """Attention within each sequence. `q` has a row for every token, or one for each sequence."""
    is_ragged = len(packing.groups) > 1
    if is_ragged and q.is_cuda and q.dtype == torch.bfloat16 and q.shape[2] % 8 == 0:
        return attend_fused(q, k_THD, v_THD, packing, causal)
    sizes = [count * length for count, length in packing.groups]
    query_sizes = sizes if len(q) == len(k_THD) else [count for count, _ in packing.groups]
    groups = zip(q.split(query_sizes), k_THD.split(sizes), v_THD.split(sizes), strict=True)
    results = []
    for (count, _), group in zip(packing.groups, groups, strict=True):
        q_group, k, v = (x.unflatten(0, (count, -1)).transpose(1, 2) for x in group)
        result = F.scaled_dot_product_attention(q_group, k, v, is_causal=causal)
        results.append(result.transpose(1, 2).flatten(0, 1))
    return torch.cat(results) if is_ragged else results[0]


def attend_fused(q: Tensor, k: Tensor, v: Tensor, packing: Packing, causal: bool) -> Any:
    """One FlashAttention kernel for all lengths. It exists only on CUDA, in half precision."""
    starts, longest = packing.starts, max(length for _, length in packing.groups)
    query_starts, longest_query = starts, longest
    if len(q) < len(k):
        query_starts, longest_query = torch.arange(len(q) + 1, device=q.device).int(), 1
    window = (-1, 0) if causal else (-1, -1)
    return varlen_attn(q, k, v, query_starts, starts, longest_query, longest, window_size=window)
