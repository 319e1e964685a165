"""Runs open_clip's residual blocks on packed sequences, which lie end to end with no padding.

Three sequences of 2, 2 and 3 tokens are one [7, W] tensor, and a `Packing` says where each starts.
Linear layers and norms treat every row alike, so only attention needs to know the boundaries.
`run_blocks` gives the same results as open_clip does on padded input, and saves work in three
further ways:

    prefix sharing   Texts that begin alike share the rows of that prefix (`SharedPrefixes`).
    pooling          If one token of each sequence is wanted, the last block computes only those.
    drop path        The rows that a residual branch drops are not computed (`DropPathMask`).

Shapes, also as suffixes of names: T is the tokens of all sequences, N the sequences, W the width,
H the attention heads, and D the width of a head.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.utils.checkpoint import checkpoint

GELU_SLOPE = 1.702  # QuickGELU(x) = x * sigmoid(1.702 * x)
# All but cuDNN's, which torch prefers on an H100. It makes a new plan for each new shape, and
# nearly every batch has one.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Packing(NamedTuple):
    """The boundaries of packed sequences.

    A group is a run of sequences of one length, which attention can treat as an ordinary batch.
    Callers sort their sequences by length, so that there are few groups. The groups are plain
    integers, so reading them never waits for the GPU.
    """

    group_sizes: tuple[int, ...]  # the number of sequences in each group
    group_lengths: tuple[int, ...]  # the length of those sequences
    starts: Tensor  # [N + 1]: each sequence's first token, and then T

    @classmethod
    def from_lengths(cls, lengths: Sequence[int]) -> "Packing":
        return cls(
            group_sizes=tuple(len(list(group)) for _, group in groupby(lengths)),
            group_lengths=tuple(length for length, _ in groupby(lengths)),
            starts=torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32),
        )

    @classmethod
    def uniform(cls, count: int, length: int, device: torch.device) -> "Packing":
        """Returns the packing of `count` sequences of one length, made directly on the device."""
        return cls((count,), (length,), torch.arange(count + 1, device=device).int() * length)

    def lengths(self) -> np.ndarray:
        """Returns the length of each sequence, [N]."""
        return np.repeat(self.group_lengths, self.group_sizes)

    def group_tokens(self) -> list[int]:
        """Returns the number of tokens in each group."""
        return [n * length for n, length in zip(self.group_sizes, self.group_lengths, strict=True)]


class SharedPrefixes(NamedTuple):
    """Maps between the tokens of packed texts and the fewer rows that are computed for them.

    Under causal attention a common prefix has the same hidden states, so it is computed once:
    "a small dog" and "a small cat" share the rows of the start token, "a" and "small".
    """

    row_of_token: Tensor  # [T]
    token_of_row: Tensor  # [rows]: the first of the tokens that share the row


class DropPathMask(NamedTuple):
    """The rows that one residual branch keeps under drop path (stochastic depth)."""

    rows: Tensor | None = None  # None keeps every row
    scale: float = 1.0  # 1 / the probability of being kept

    def select(self, x: Tensor) -> Tensor:
        """Returns the kept rows of `x`, which are the branch's input."""
        return x if self.rows is None else x.index_select(0, self.rows)

    def add(self, x: Tensor, branch: Tensor) -> Tensor:
        """Adds the branch's output to the kept rows of `x`."""
        if self.rows is None:
            return x + branch
        return x.index_add(0, self.rows, branch.to(x.dtype), alpha=self.scale)


def run_blocks(
    blocks: Sequence[nn.Module] | nn.ModuleList,
    x_TW: Tensor,
    packing: Packing,
    *,
    causal_prefixes: SharedPrefixes | None = None,
    pooled_N: Tensor | None = None,
    drop_path: float = 0.0,
    recompute: bool = False,
) -> Tensor:
    """Runs the blocks in turn, and returns [T, W], or [N, W] if `pooled_N` is given.

    Args:
        causal_prefixes: Makes attention causal. `x_TW` then holds only the shared rows.
        pooled_N: The index of the one token of each sequence whose output is wanted. In a causal
            sequence it must be the last, because a pooled token attends to its whole sequence.
        drop_path: The probability that a sequence skips a residual branch.
        recompute: Whether to use activation checkpointing.
    """
    for depth, block in enumerate(blocks, 1):
        pooled = pooled_N if depth == len(blocks) else None
        if causal_prefixes and pooled is not None:
            # Pooling needs a row for each token, and a last token needs no causal mask.
            x_TW = x_TW.index_select(0, causal_prefixes.row_of_token)
            causal_prefixes = None
        masks = _sample_drop_path(packing, drop_path, per_token=pooled is None)
        arguments = block, x_TW, packing, causal_prefixes, pooled, masks
        if recompute and torch.is_grad_enabled():
            x_TW = checkpoint(_run_block, *arguments, use_reentrant=False)
        else:
            x_TW = _run_block(*arguments)
    return x_TW.index_select(0, causal_prefixes.row_of_token) if causal_prefixes else x_TW


def _sample_drop_path(packing: Packing, drop_path: float, per_token: bool) -> list[DropPathMask]:
    """Samples the masks of a block's attention and MLP branches. Each drops whole sequences.

    The masks index tokens, or sequences if `per_token` is false. They are sampled on the CPU,
    because counting the kept rows on a GPU would force a sync.
    """
    if not drop_path:
        return [DropPathMask()] * 2
    is_kept = F.dropout(torch.ones(len(packing.starts) - 1, 2), drop_path).numpy()
    if per_token:
        is_kept = is_kept.repeat(packing.lengths(), 0)
    kept = [torch.from_numpy(np.flatnonzero(branch)) for branch in is_kept.T]
    if packing.starts.is_cuda:
        kept = [rows.pin_memory().to(packing.starts.device, non_blocking=True) for rows in kept]
    return [DropPathMask(rows, 1 / (1 - drop_path)) for rows in kept]


def _run_block(
    block: Any,
    x: Tensor,
    packing: Packing,
    prefixes: SharedPrefixes | None,
    pooled: Tensor | None,
    masks: list[DropPathMask],
) -> Tensor:
    """Runs one block in three steps: the projection to q, k and v, attention, and the rest."""
    project_qkv, add_branches = getattr(block, "compiled_steps", (_project_qkv, _add_branches))
    if pooled is not None and not x.is_cuda:
        attended = _attend_without_kv(block, x, packing, pooled).flatten(1)
    elif prefixes:  # attention needs whole sequences, so the shared rows are expanded for it alone
        q, k, v = (_repeat_rows(t, prefixes.row_of_token) for t in project_qkv(block, x, pooled))
        attended = (
            attend(q, k, v, packing, causal=True).flatten(1).index_select(0, prefixes.token_of_row)
        )
    else:
        q, k, v = project_qkv(block, x, pooled)
        attended = attend(q, k, v, packing, causal=False).flatten(1)
    return add_branches(block, x if pooled is None else x[pooled], attended, *masks)


def _repeat_rows(x: Tensor, rows: Tensor) -> Tensor:
    """Returns `x[rows]`, and sums the gradients of a row's copies in fp32.

    Every text has a copy of the start token, and CUDA would round that long sum at each term.
    """
    return (x.float() if x.requires_grad else x).index_select(0, rows).to(x.dtype)


def _project_qkv(block: Any, x: Tensor, pooled: Tensor | None) -> tuple[Tensor, ...]:
    """Returns q, k and v, each [rows, H, D]. With `pooled`, q has only those rows."""
    normed = block.ln_1(x)
    heads, width = block.attn.num_heads, x.shape[1]
    weight, bias = block.attn.in_proj_weight, block.attn.in_proj_bias
    if pooled is None:
        return F.linear(normed, weight, bias).unflatten(1, (3, heads, -1)).unbind(1)
    q = F.linear(normed[pooled], weight[:width], bias[:width]).unflatten(1, (heads, -1))
    return q, *F.linear(normed, weight[width:], bias[width:]).unflatten(1, (2, heads, -1)).unbind(1)


def _add_branches(
    block: Any, x: Tensor, attended: Tensor, attention_mask: DropPathMask, mlp_mask: DropPathMask
) -> Tensor:
    """Adds the two residual branches to `x`: attention's output projection, and then the MLP."""
    x = attention_mask.add(x, block.ls_1(block.attn.out_proj(attention_mask.select(attended))))
    return mlp_mask.add(x, block.ls_2(_mlp(block.mlp, block.ln_2(mlp_mask.select(x)))))


def _mlp(mlp: Any, x: Tensor) -> Tensor:
    """Returns `mlp(x)`, computed faster if its activation is QuickGELU.

    QuickGELU(x) = SiLU(slope * x) / slope. Scaling the MLP's narrow input and output leaves one
    elementwise pass over its wide hidden layer, where QuickGELU itself makes three.
    """
    if not isinstance(mlp.gelu, QuickGELU):
        return mlp(x)
    hidden = F.silu(F.linear(GELU_SLOPE * x, mlp.c_fc.weight, GELU_SLOPE * mlp.c_fc.bias))
    return F.linear(hidden, mlp.c_proj.weight, GELU_SLOPE * mlp.c_proj.bias) / GELU_SLOPE


def compile_blocks(model: nn.Module) -> None:
    """Compiles the steps before and after attention, for every residual block of the model.

    Those steps never see the sequences' boundaries, so they compile once for any batch.
    """
    # Three kinds of block, with and without gradients, need about all of the default 8 graphs.
    torch.compiler.config.recompile_limit = 32
    steps = tuple(torch.compile(step, dynamic=True) for step in (_project_qkv, _add_branches))
    for module in model.modules():
        if isinstance(module, ResidualAttentionBlock):
            module.compiled_steps = steps


@sdpa_kernel(ATTENTION_KERNELS)
def attend(q: Tensor, k_THD: Tensor, v_THD: Tensor, packing: Packing, causal: bool) -> Tensor:
    """Computes attention within each sequence. `q` and the result are [T, H, D] or [N, H, D]."""
    is_ragged = len(packing.group_sizes) > 1
    if is_ragged and q.is_cuda and q.dtype == torch.bfloat16 and q.shape[2] % 8 == 0:
        return attend_varlen(q, k_THD, v_THD, packing, causal)
    key_rows = packing.group_tokens()
    query_rows = key_rows if len(q) == len(k_THD) else packing.group_sizes
    groups = zip(q.split(query_rows), k_THD.split(key_rows), v_THD.split(key_rows), strict=True)
    results = []
    for count, qkv in zip(packing.group_sizes, groups, strict=True):
        # An ordinary batch: [count, H, rows of a sequence, D].
        query, key, value = (t.unflatten(0, (count, -1)).transpose(1, 2) for t in qkv)
        result = F.scaled_dot_product_attention(query, key, value, is_causal=causal)
        results.append(result.transpose(1, 2).flatten(0, 1))
    return torch.cat(results) if is_ragged else results[0]


def attend_varlen(q: Tensor, k: Tensor, v: Tensor, packing: Packing, causal: bool) -> Any:
    """Does the work of `attend` in one FlashAttention kernel, which needs CUDA and 16 bits."""
    longest = max(packing.group_lengths)
    is_pooled = len(q) < len(k)
    return varlen_attn(
        q,
        k,
        v,
        cu_seq_q=torch.arange(len(q) + 1, device=q.device).int() if is_pooled else packing.starts,
        cu_seq_k=packing.starts,
        max_q=1 if is_pooled else longest,
        max_k=longest,
        window_size=(-1, 0) if causal else (-1, -1),
    )


def _attend_without_kv(block: Any, x: Tensor, packing: Packing, pooled: Tensor) -> Tensor:
    """Returns the pooled tokens' attention, [N, H, D], without computing any key or value.

    A sequence has only one query, so it is cheaper to move the two projections off its tokens:
    q . (K x) = (K^T q) . x, and the weighted mean of V x is V times the weighted mean of x. The
    key's bias cancels in the softmax. In effect each head becomes W wide, which FlashAttention
    does not support, so this is not used on CUDA.
    """
    normed = block.ln_1(x)
    heads, width = block.attn.num_heads, x.shape[1]
    to_query, to_key, to_value = block.attn.in_proj_weight.view(3, heads, -1, width)
    query_bias, _, value_bias = block.attn.in_proj_bias.view(3, heads, -1)
    q_NHD = torch.einsum("nw,hdw->nhd", normed[pooled], to_query) + query_bias
    q_NHW = torch.einsum("nhd,hdw->nhw", q_NHD * q_NHD.shape[2] ** -0.5, to_key)
    means = []
    for q, rows in zip(
        q_NHW.split(packing.group_sizes), normed.split(packing.group_tokens()), strict=True
    ):
        tokens = rows.view(len(q), -1, width)
        means.append((q @ tokens.mT).softmax(2) @ tokens)
    return torch.einsum("nhw,hdw->nhd", torch.cat(means), to_value) + value_bias
