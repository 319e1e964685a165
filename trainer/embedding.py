"""Answers any number of queries in bounded memory, encoding each picture and text once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from trainer.data.loader import to_device
from trainer.hardware import autocast
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import Part, Picture, Query, TowerInputs, longs
from trainer.options import Precision

TOKENS_A_BATCH = {"cpu": 2048, "cuda": 32768}


def answer(
    model: KnowledgeClip, queries: Sequence[Query], precision: Precision = "fp32", r: bool = False
) -> Tensor:
    """Y, or R, of each query, on the model's device."""
    return answer_each([model], queries, precision, r)[0]


def answer_each(
    models: Sequence[KnowledgeClip], queries: Sequence[Query], precision: Precision, r: bool = False
) -> list[Tensor]:
    """Models with equal towers, as after --freeze both, share one pass through them."""
    first = models[0]
    if not all(first.towers.equals(model.towers) for model in models[1:]):
        return [answer(model, queries, precision, r) for model in models]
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
    order = longs([distinct[query] for query in queries]).to(first.device)
    return [whole[order] for whole in answers]


def _neighbourly(model: KnowledgeClip, queries: Sequence[Query]) -> list[Query]:
    """Queries about one picture or head together, so that its tokens are not kept for long."""
    groups: dict[Part, list[Query]] = {}
    for query in dict.fromkeys(queries):
        pictures = [part for part in query.parts if isinstance(part, Picture)]
        groups.setdefault((pictures or query.parts)[0], []).append(query)
    return [query for part in model.packer.distinct(groups) for query in groups[part]]


def _batches(model: KnowledgeClip, queries: list[Query]) -> Iterator[list[Query]]:
    start = tokens = 0
    for stop, query in enumerate(queries, 1):
        tokens += sum(map(model.packer.length, query.parts))
        if tokens >= TOKENS_A_BATCH[model.device.type] or stop == len(queries):
            yield queries[start:stop]
            start, tokens = stop, 0


def _batched_answers(
    models: list[KnowledgeClip], queries: list[Query], r: bool
) -> Iterator[list[Tensor]]:
    model, packer = models[0], models[0].packer
    bypasses = [not r and each.equals_clip() for each in models]
    bypass = all(bypasses)
    plan, seen, uses = [], set[Part](), Counter[Part]()
    for batch in _batches(model, queries):
        parts = packer.distinct(part for query in batch for part in query.parts)
        plan.append((batch, parts, [part for part in parts if part not in seen]))
        seen.update(parts)
        uses.update(parts)

    kept: dict[Part, tuple[Tensor, Tensor]] = {}  # embedding and tokens, until the last use
    for (batch, parts, new), inputs in zip(plan, _ahead(model, [p[2] for p in plan]), strict=True):
        encoded = model.towers(to_device(inputs, model.device), keep_tokens=not bypass)
        lengths = [0 if bypass else packer.length(p) for p in new if not isinstance(p, Picture)]
        kept |= zip(new, encoded.split(lengths), strict=True)
        if len(new) < len(parts):
            encoded = encoded.joined(
                [kept[part] for part in parts], sum(isinstance(part, Picture) for part in parts)
            )
        fusion = to_device(packer.pack_queries({"all": batch}, parts, ["all"] * r), model.device)
        yield [
            m.fuse(encoded, fusion, skip)["all"] for m, skip in zip(models, bypasses, strict=True)
        ]
        uses.subtract(parts)
        for part in parts:
            embedding, tokens = kept.pop(part)
            if uses[part]:  # copies, or a slice would keep its whole batch alive
                kept[part] = embedding.clone(), tokens.clone()


def _ahead(model: KnowledgeClip, batches: list[list[Part]]) -> Iterator[TowerInputs]:
    """Decodes the next batch's pictures, on all cores, while the model works on this one."""
    with ThreadPoolExecutor() as pool, ThreadPoolExecutor(1) as packing:
        coming = None
        for parts in batches:
            ready, coming = coming, packing.submit(model.packer.pack_parts, parts, pool.map)
            if ready:
                yield ready.result()
        if coming:
            yield coming.result()
