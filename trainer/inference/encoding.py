"""Answers any number of queries in bounded memory, encoding each image and text once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from schemas.runtime.threads import prefetch
from trainer.config.model import Precision
from trainer.engine.device import autocast
from trainer.engine.loader import to_device
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import TowerInputs, long_tensor
from trainer.model.queries import LazyImage, Part, Query
from trainer.model.towers import TowerFeatures

TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 32768}


def encode_queries(
    model: KnowledgeClip, queries: Sequence[Query], precision: Precision = "fp32", r: bool = False
) -> Tensor:
    """Y, or R, of each query, on the model's device."""
    return encode_queries_by_model([model], queries, precision, r)[0]


def encode_queries_by_model(
    models: Sequence[KnowledgeClip], queries: Sequence[Query], precision: Precision, r: bool = False
) -> list[Tensor]:
    """Models that take the same inputs share their decoding, and equal towers share one pass."""
    first = models[0]
    if any(model.packer != first.packer for model in models):
        return [encode_queries(model, queries, precision, r) for model in models]
    distinct = {query: row for row, query in enumerate(_neighbourly(first, queries))}
    widths = [m.config.fusion_width if r else m.config.clip["embed_dim"] for m in models]
    answers = [torch.empty(len(distinct), width, device=first.device) for width in widths]
    were_training, done = [model.training for model in models], 0
    with torch.no_grad(), autocast(precision, first.device):
        for found in _batched_answers([model.eval() for model in models], list(distinct), r):
            for whole, rows in zip(answers, found, strict=True):
                whole[done : done + len(rows)] = rows
            done += len(found[0])
    for model, was_training in zip(models, were_training, strict=True):
        model.train(was_training)
    order = long_tensor([distinct[query] for query in queries]).to(first.device)
    return [whole[order] for whole in answers]


def _neighbourly(model: KnowledgeClip, queries: Sequence[Query]) -> list[Query]:
    """Queries about one image or head together, so that its tokens are not kept for long."""
    groups: dict[Part, list[Query]] = {}
    for query in dict.fromkeys(queries):
        images = [part for part in query.parts if isinstance(part, LazyImage)]
        groups.setdefault((images or query.parts)[0], []).append(query)
    return [query for part in model.packer.distinct(groups) for query in groups[part]]


class _Batch(NamedTuple):
    queries: list[Query]
    parts: list[Part]
    new: list[Part]  # that no earlier batch has
    lasting: set[Part]  # that a later batch has too


def _batches(model: KnowledgeClip, queries: list[Query]) -> list[_Batch]:
    batches, start, tokens, latest = [], 0, 0, dict[Part, _Batch]()
    for stop, query in enumerate(queries, 1):
        tokens += sum(map(model.packer.length, query.parts))
        if tokens < TOKENS_PER_BATCH[model.device.type] and stop < len(queries):
            continue
        own = queries[start:stop]
        batch = _Batch(own, model.packer.parts_of({"all": own}), [], set())
        for part in batch.parts:
            if part in latest:
                latest[part].lasting.add(part)
            else:
                batch.new.append(part)
            latest[part] = batch
        batches.append(batch)
        start, tokens = stop, 0
    return batches


def _batched_answers(
    models: list[KnowledgeClip], queries: list[Query], r: bool
) -> Iterator[list[Tensor]]:
    packer, device, batches = models[0].packer, models[0].device, _batches(models[0], queries)
    bypasses = [not r and model.equals_clip() for model in models]
    leaders = [next(m for m in models if m.towers.equals(model.towers)) for model in models]
    encoders = {leader: _Encoder(leader) for leader in leaders}
    for leader, bypass in zip(leaders, bypasses, strict=True):
        encoders[leader].keep_tokens |= not bypass

    with ThreadPoolExecutor() as decoders:
        packed = prefetch(packer.pack_parts(batch.new, decoders.map) for batch in batches)
        for batch, inputs in zip(batches, packed, strict=True):
            fusion = packer.pack_queries({"all": batch.queries}, batch.parts, ["all"] * r)
            inputs, fusion = to_device((inputs, fusion), device)
            encoded = {leader: encode(batch, inputs) for leader, encode in encoders.items()}
            yield [
                model.fuse(encoded[leader], fusion, bypass)["all"]
                for model, leader, bypass in zip(models, leaders, bypasses, strict=True)
            ]


class _Encoder:
    """A model's towers, with the results that later batches need."""

    def __init__(self, model: KnowledgeClip) -> None:
        self._model, self.keep_tokens = model, False
        self._kept: dict[Part, tuple[Tensor, Tensor]] = {}

    def __call__(self, batch: _Batch, new: TowerInputs) -> TowerFeatures:
        encoded = self._model.towers(new, self.keep_tokens)
        if len(batch.new) == len(batch.parts) and not batch.lasting:
            return encoded
        length = self._model.packer.length
        lengths = [length(p) * self.keep_tokens for p in batch.new if not isinstance(p, LazyImage)]
        fresh = dict(zip(batch.new, encoded.split(lengths), strict=True))
        found = [fresh.get(part) or self._kept[part] for part in batch.parts]
        for part in batch.parts:
            if part not in batch.lasting:
                self._kept.pop(part, None)
            elif part in fresh:  # copies, or a slice would keep its whole batch alive
                self._kept[part] = fresh[part][0].clone(), fresh[part][1].clone()
        return encoded.joined(found, sum(isinstance(part, LazyImage) for part in batch.parts))
