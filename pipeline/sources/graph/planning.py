"""From the user's tables to triplets, subgraphs and image-text pairs."""

from collections.abc import Iterator, Sequence
from functools import cache

import polars as pl

from pipeline.graphs import clean_edges, plan_graph
from pipeline.hold_out import SPLITS
from pipeline.sources import GRAPH
from pipeline.sources.graph.files import Tables
from pipeline.sources.graph.names import LISTED, BadName, Entities, Phrases
from pipeline.tasks import Planning, Task, Workshop, divide
from schemas.errors import require
from schemas.files import File
from schemas.hashing import stable_hash
from schemas.pictures import BadPicture
from schemas.records import Entity, Record, pair_record
from schemas.tables import Table, heading, split_named

COLUMNS = {
    "head": ("head", "head_id", "subject", "source", "from", "start", "h"),
    "relation": ("relation", "relation_id", "relationship", "predicate", "property", "type", "r"),
    "tail": ("tail", "tail_id", "object", "target", "to", "end", "value", "t"),
    "split": ("split",),
}
ENDS = ("head", "relation", "tail")
FEW_ROWS = 5
SPLIT_NUMBERS = {"train": 0, "val": 1, "test": 2}
SCHEMA = {**dict.fromkeys(ENDS, pl.String), "split": pl.Int64}


def plan(planning: Planning, tables: Tables) -> Iterator[Task]:
    entities = Entities(tables.entities, tables.entities or tables.train, planning)
    phrases = Phrases(tables.relations, planning)
    by_file = bool(tables.dev or tables.test)
    rows = pl.concat(
        _read_triplets(file, split if by_file else None, entities, phrases, planning)
        for split, file in enumerate(tables[: len(SPLITS)])
        if file
    )
    planning.ledger.supplied_split = rows["split"].is_not_null().any()
    if not planning.ledger.supplied_split:
        rows = rows.drop("split").with_columns(weight=1.0)
    edges = clean_edges(rows, planning)
    require(
        entities.pictures or not planning.inputs.graph.images,
        "--images is given, but no table names a picture. Give --entities a column 'image'.",
    )
    _note_surprises(edges, tables, planning)
    yield from plan_graph(GRAPH, edges, edges, entities.entity, entities.pictures, planning)
    yield from _plan_pairs(entities, planning)


def _read_triplets(
    file: File, split: int | None, entities: Entities, phrases: Phrases, planning: Planning
) -> pl.DataFrame:
    order, ledger = planning.inputs.graph.columns, planning.ledger
    table = Table(file, COLUMNS, ENDS, order or ENDS)
    key, phrase, rows = cache(entities.key), cache(phrases.phrase), []
    for place, cells, fault in table:
        ledger.read += 1
        head, relation, tail = cells["head"], cells["relation"], cells["tail"]
        number = SPLIT_NUMBERS.get(split_named(cells["split"]) or "") if "split" in cells else split
        try:
            if fault or not (head and relation and tail):
                raise BadName("row_malformed" if fault else "cell_empty")
            if "split" in cells and number is None:
                raise BadName("split_unknown")
            rows.append((key(head), phrase(relation), key(tail), number))
        except BadName as reason:
            ledger.reject(file.name, place, str(reason))
    found = pl.DataFrame(rows, SCHEMA, orient="row")
    if not (table.has_header or split or found.is_empty()):
        _check_first_row(found, file)
        if not order:
            _check_order(found, file)
            ledger.notes.append(f"{file.name} has no header, and was read as head, relation, tail.")
    return found


def _check_first_row(rows: pl.DataFrame, file: File) -> None:
    """A header in words that we do not know must not become a fact."""
    relation, only_once = rows["relation"][0], rows["relation"].is_unique()
    stands_alone = only_once[0] and only_once.sum() == 1 and len(rows) > FEW_ROWS
    stands_alone &= all(rows[end].is_unique()[0] for end in ("head", "tail"))
    require(
        not (stands_alone or heading(relation) in COLUMNS["relation"][:4]),
        f"{file.name}: the first row, with the relation '{relation}', may be a header. Give the "
        "table one that calls its columns head, relation and tail.",
    )


def _check_order(rows: pl.DataFrame, file: File) -> None:
    """With no header, the order head, relation, tail is taken only where the cells bear it out."""
    heads, relations, tails = (rows[name].n_unique() for name in ENDS)
    require(
        relations < 2 * min(heads, tails),
        f"{file.name} has no header, and its second column, with {relations:,} different values, "
        "may not hold the relations. Name the columns in their order, such as "
        "--columns relation head tail.",
    )


def _note_surprises(edges: pl.DataFrame, tables: Tables, planning: Planning) -> None:
    notes, names = planning.ledger.notes, pl.concat([edges["head"], edges["tail"]]).unique()
    unlisted = names.filter(~names.str.starts_with(LISTED)).sort()
    if len(unlisted) and (tables.entities or unlisted.str.contains(r"\d").all()):
        notes.append(
            f"{len(unlisted):,} of {len(names):,} entities, such as '{unlisted[0]}', are in no "
            "table of --entities, so their names are their texts."
        )
    if planning.ledger.supplied_split:
        trained = edges.filter(split=0)
        repeats = len(edges.filter(pl.col("split") > 0).join(trained, on=ENDS, how="semi"))
        also = f" {repeats:,} of its held-out triplets are also in training." if repeats else ""
        notes.append(f"The supplied split is kept as it is.{also}")


def _plan_pairs(entities: Entities, planning: Planning) -> Iterator[Task]:
    settings, ledger = planning.settings, planning.ledger
    listed = (entities.entity(LISTED + id) for id in entities.texts)
    pairs = [(e, entities.pictures[e.id]) for e in listed if e.texts and e.id in entities.pictures]
    pairs.sort(key=lambda pair: stable_hash(settings.seed, pair[0].id))
    taken = pairs[: settings.limit]
    ledger.read += sum(len(entity.texts) for entity, _ in pairs)
    ledger.leave_out("over_limit", sum(len(entity.texts) for entity, _ in pairs[len(taken) :]))
    planning.expect(len(taken), len(taken))
    return divide("pairs", _produce_pairs, taken, settings.images_per_shard)


def _produce_pairs(pairs: Sequence[tuple[Entity, File]], shop: Workshop) -> Iterator[Record]:
    stored = shop.store_files({entity.id: file for entity, file in pairs}, trained_on=True)
    for entity, file in pairs:
        if isinstance(jpeg := stored[entity.id], BadPicture):
            shop.ledger.reject(file.name, f"the pair of {entity.id}", str(jpeg), len(entity.texts))
        else:
            yield pair_record(GRAPH, entity.id, jpeg, entity.texts)
