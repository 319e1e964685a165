"""Answers any number of queries in bounded memory, encoding each picture and text once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from trainer.data.loader import to_device
from trainer.hardware import autocast
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.queries import Part, Picture, Query, TowerInputs
from trainer.model.towers import Encoded
from trainer.options import Precision

TOKENS_A_BATCH = {"cpu": 2048, "cuda": 32768}


def answer(
    model: KnowledgeClip, queries: Sequence[Query], precision: Precision = "fp32", r: bool = False
) -> Tensor:
    """Y, or R, of each query, on the model's device."""
    width = model.config.fusion_width if r else model.config.clip["embed_dim"]
    distinct = {query: row for row, query in enumerate(_neighbourly(model, queries))}
    answers = torch.empty(len(distinct), width, device=model.device)
    was_training, done = model.training, 0
    with torch.no_grad(), autocast(precision, model.device):
        for rows in _batched_answers(model.eval(), list(distinct), r):
            answers[done : done + len(rows)] = rows
            done += len(rows)
    model.train(was_training)
    return answers[[distinct[query] for query in queries]]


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


def _batched_answers(model: KnowledgeClip, queries: list[Query], r: bool) -> Iterator[Tensor]:
    packer, bypass = model.packer, not r and model.equals_clip()
    plan, seen, uses = [], set[Part](), Counter[Part]()
    for batch in _batches(model, queries):
        parts = packer.distinct(part for query in batch for part in query.parts)
        plan.append((batch, parts, [part for part in parts if part not in seen]))
        seen.update(parts)
        uses.update(parts)

    kept: dict[Part, tuple[Tensor, Tensor]] = {}  # embedding and tokens, until the last use
    for (batch, parts, new), inputs in zip(plan, _ahead(model, [p[2] for p in plan]), strict=True):
        encoded = model.towers(to_device(inputs, model.device), keep_tokens=not bypass)
        kept |= _by_part(model, encoded, new, bypass)
        if len(new) < len(parts):
            encoded = _joined(encoded, {part: kept[part] for part in parts})
        fusion = packer.pack_queries({"all": batch}, parts, ["all"] * r)
        yield model.fuse(encoded, to_device(fusion, model.device), bypass)["all"]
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


def _by_part(
    model: KnowledgeClip, encoded: Encoded, parts: list[Part], bypass: bool
) -> dict[Part, tuple[Tensor, Tensor]]:
    tokens: list[Tensor] = []
    for kind, rows in ((Picture, encoded.image_tokens), (str | tuple, encoded.text_tokens)):
        lengths = [0 if bypass else model.packer.length(p) for p in parts if isinstance(p, kind)]
        tokens += rows[: sum(lengths)].split(lengths)
    return dict(zip(parts, zip(encoded.embeddings, tokens, strict=True), strict=True))


def _joined(like: Encoded, parts: dict[Part, tuple[Tensor, Tensor]]) -> Encoded:
    image_tokens, text_tokens = (
        torch.cat(
            [rows[:0], *(found[1] for part, found in parts.items() if isinstance(part, kind))]
        )
        for kind, rows in ((Picture, like.image_tokens), (str | tuple, like.text_tokens))
    )
    return Encoded(torch.stack([found[0] for found in parts.values()]), image_tokens, text_tokens)
