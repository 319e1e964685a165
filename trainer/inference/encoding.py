"""Computes Y or R for any number of queries, in bounded memory and without gradients.

Each distinct image and text is decoded and encoded once, however many queries and batches use it.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor

from schemas.runtime.threads import prefetch
from trainer.config.model import Precision
from trainer.engine.device import autocast
from trainer.engine.transfer import to_device
from trainer.model.feature_cache import FeatureCache
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import Packer, long_tensor
from trainer.model.queries import LazyImage, Part, Query

TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 32768}


class _Batch(NamedTuple):
    rows: slice  # of the list of queries
    parts: list[Part]  # the distinct images and texts of those queries
    first_used: list[Part]  # the parts that no earlier batch has
    last_used: set[Part]  # the parts that no later batch has


def encode_queries(
    model: KnowledgeClip,
    queries: Sequence[Query],
    precision: Precision = "fp32",
    want_r: bool = False,
) -> Tensor:
    """Returns Y [queries, embed_dim] or, with `want_r`, R [queries, fusion_width]."""
    return encode_queries_by_model([model], queries, precision, want_r=want_r)[0]


def encode_queries_by_model(
    models: Sequence[KnowledgeClip],
    queries: Sequence[Query],
    precision: Precision,
    want_r: bool = False,
) -> list[Tensor]:
    """Returns what `encode_queries` does, for each of several models on one device.

    Models with the same input sizes share the decoded images. Models with equal towers, such as a
    CLIP and a model trained from it with frozen towers, also share one pass through them.
    """
    packer, device = models[0].packer, models[0].device
    if any(model.packer != packer for model in models):
        return [encode_queries(model, queries, precision, want_r) for model in models]
    row_of = {query: row for row, query in enumerate(_order_for_reuse(packer, queries))}
    with torch.no_grad(), autocast(precision, device), ExitStack() as restore_modes:
        for model in models:
            restore_modes.callback(model.train, model.training)
            model.eval()
        outputs = _encode_in_batches(models, list(row_of), want_r)
    rows = long_tensor([row_of[query] for query in queries]).to(device)
    return [output[rows] for output in outputs]


def _order_for_reuse(packer: Packer, queries: Sequence[Query]) -> list[Query]:
    """Returns the distinct queries, with those that share an image or a head next to each other.

    That part's tokens then leave the cache soon.
    """
    groups: dict[Part, list[Query]] = {}
    for query in dict.fromkeys(queries):
        images = [part for part in query.parts if isinstance(part, LazyImage)]
        groups.setdefault(images[0] if images else query.parts[0], []).append(query)
    return [query for part in packer.distinct(groups) for query in groups[part]]


def _plan_batches(packer: Packer, queries: list[Query], tokens_per_batch: int) -> list[_Batch]:
    """Cuts the queries into batches, and finds the first and the last batch of each part."""
    batch_rows = []
    start = tokens = 0
    for stop, query in enumerate(queries, 1):
        tokens += sum(map(packer.length, query.parts))
        if tokens >= tokens_per_batch or stop == len(queries):
            batch_rows.append(slice(start, stop))
            start, tokens = stop, 0
    batch_parts = [packer.parts_of({"all": queries[rows]}) for rows in batch_rows]
    # In both of these, a later entry for a part overwrites an earlier one.
    last_batch = {part: n for n, parts in enumerate(batch_parts) for part in parts}
    first_batch = {part: n for n in reversed(range(len(batch_parts))) for part in batch_parts[n]}
    return [
        _Batch(
            rows,
            parts,
            first_used=[part for part in parts if first_batch[part] == n],
            last_used={part for part in parts if last_batch[part] == n},
        )
        for n, (rows, parts) in enumerate(zip(batch_rows, batch_parts, strict=True))
    ]


def _encode_in_batches(
    models: Sequence[KnowledgeClip], queries: list[Query], want_r: bool
) -> list[Tensor]:
    """Returns each model's float32 outputs for the queries, which must be distinct."""
    packer, device = models[0].packer, models[0].device
    batches = _plan_batches(packer, queries, TOKENS_PER_BATCH[device.type])
    widths = [m.config.fusion_width if want_r else m.config.clip["embed_dim"] for m in models]
    outputs = [torch.empty(len(queries), width, device=device) for width in widths]

    # Plain CLIP's Y needs neither the fusion nor the towers' tokens.
    needs_fusion = {model: want_r or not model.equals_clip() for model in models}
    towers_of = {m: next(o.towers for o in models if o.towers.equals(m.towers)) for m in models}
    feeds_fusion = {towers_of[model] for model in models if needs_fusion[model]}
    caches = {t: FeatureCache(t, keep_tokens=t in feeds_fusion) for t in towers_of.values()}

    with ThreadPoolExecutor() as decoders:
        decoded = prefetch(packer.pack_parts(batch.first_used, decoders.map) for batch in batches)
        for batch, new_inputs in zip(batches, decoded, strict=True):
            fusion_inputs = packer.pack_queries(
                {"all": queries[batch.rows]}, batch.parts, r_names=["all"] if want_r else []
            )
            new_inputs, fusion_inputs = to_device((new_inputs, fusion_inputs), device)
            features = {
                towers: cache.encode(batch.parts, batch.first_used, new_inputs, batch.last_used)
                for towers, cache in caches.items()
            }
            for model, output in zip(models, outputs, strict=True):
                output[batch.rows] = model.fuse(
                    features[towers_of[model]], fusion_inputs, skip_fusion=not needs_fusion[model]
                )["all"]
    return outputs
