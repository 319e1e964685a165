"""Embeds a user's collection: one row for each distinct picture and each distinct text."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq

from schemas import storage
from schemas.console import progress, say
from schemas.errors import require
from schemas.files import File
from schemas.tables import PICTURES_AND_TEXTS, Table
from trainer.embedding import answer
from trainer.hardware import default_device, inference_precision
from trainer.model.queries import Query
from trainer.options import Backbone, Precision, TaskData
from trainer.tasks.sources import Sources
from trainer.tasks.task import Skip, picture_of
from trainer.tasks.vetting import check_picture, count_truncated
from trainer.trained import load_trained

ROWS_A_GROUP = 4096
Item = tuple[str, File | None]  # a picture's name and file, or a text and None


def embed_collection(
    data: str,
    output: str,
    checkpoint: str | None,
    images: str | None,
    overwrite: bool,
    precision: Precision,
    start: Backbone,
) -> None:
    require(overwrite or not storage.exists(output), f"{output} exists. Pass --overwrite.")
    items, skipped = _sound_items(Sources(TaskData(data, images)))
    for place, reason in skipped:
        say(f"Skipped {place}: {reason}")
    require(items, f"{data} holds no picture or text that can be used.")
    model = load_trained(checkpoint, start).model.to(default_device())
    precision, width = inference_precision(precision, model.device), model.config.clip["embed_dim"]

    schema = pa.schema(
        {"kind": pa.string(), "item": pa.string(), "embedding": pa.list_(pa.float32(), width)}
    )
    queries = [Query.alone(picture_of(file) if file else name) for name, file in items]
    with (
        storage.committed(output) as draft,
        pq.ParquetWriter(draft, schema) as writer,
        progress("items") as update,
    ):
        for first in range(0, len(items), ROWS_A_GROUP):
            rows = slice(first, first + ROWS_A_GROUP)
            vectors = answer(model, queries[rows], precision).cpu().numpy()
            kinds = ["image" if file else "text" for _, file in items[rows]]
            embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write(
                pa.table([kinds, [name for name, _ in items[rows]], embeddings], schema=schema)
            )
            update(first + len(kinds), len(items), "embedded")
    truncated = count_truncated(queries, model.config.context_length)
    say(
        f"Wrote {len(items):,} to {output}; skipped {len(skipped):,}; cut {truncated:,} long texts."
    )


def _sound_items(sources: Sources) -> tuple[list[Item], list[Skip]]:
    found = list(dict.fromkeys(_items(sources)))
    skipped = [item for item in found if isinstance(item, Skip)]
    items: list[Item] = [item for item in found if not isinstance(item, Skip)]
    with ThreadPoolExecutor() as pool:
        checks = list(pool.map(lambda item: item[1] and check_picture(item[1]), items))
    results = list(zip(items, checks, strict=True))
    skipped += [Skip(name, fault) for (name, _), fault in results if isinstance(fault, str)]
    return [item for item, fault in results if not isinstance(fault, str)], skipped


def _items(sources: Sources) -> Iterator[Item | Skip]:
    if sources.table is None:
        yield from sorted(
            sources.pictures(lambda file: file.name.partition("/")[2] or file.name).items()
        )
        return
    columns = {name: PICTURES_AND_TEXTS[name] for name in ("image", "text")}
    for line, cells, fault in Table(sources.table, columns, required=()):
        place = f"{sources.table.name}, {line}"
        if fault:
            yield Skip(place, fault)
            continue
        if name := cells.get("image"):
            file = sources.finder.find(name)
            yield Skip(place, file) if isinstance(file, str) else (name, file)
        if text := cells.get("text"):
            yield text, None
