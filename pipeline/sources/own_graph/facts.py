"""Reads the tables of facts, and refuses one whose columns or first row could be read two ways."""

from collections.abc import Collection

import polars as pl

from pipeline.planning.tasks import PlanContext
from schemas.errors import require
from schemas.io.files import File
from schemas.io.tables import Table, heading
from schemas.splits import parse_split

ENDS = ("head", "relation", "tail")
COLUMNS = {  # the last group of each is vague: a start may be a date, and a type a product's
    "head": ("head", "head_id subject", "source from start h"),
    "relation": ("relation", "relation_id relationship predicate", "type label property r"),
    "tail": ("tail", "tail_id object", "target to end value t"),
    "split": ("split",),
}
HARMLESS = ["index", "weight", "score", "confidence"]  # columns that can be no end or relation
HEADINGS = {"relation", "relationship", "predicate", "property", "attribute", "link"}
SPLIT_NUMBERS = {"train": 0, "dev": 1, "test": 2}
SCHEMA = {**dict.fromkeys(["place", *ENDS], pl.String), "split": pl.Int64}


def read_facts(file: File, split: int | None, context: PlanContext) -> tuple[Table, pl.DataFrame]:
    """The sound rows, as they were written. `split` is the one that the file's name gives."""
    table, rows = Table(file, COLUMNS, ENDS, context.inputs.graph.columns, ENDS), []
    for place, cells, fault in table:
        own = SPLIT_NUMBERS.get(parse_split(cells["split"]) or "") if "split" in cells else split
        if fault or not all(cells[role] for role in ENDS):
            context.stats.reject(file.name, place, "row_malformed" if fault else "cell_empty")
        elif "split" in cells and (own is None or (split and own != split)):
            context.stats.reject(file.name, place, "split_unknown")
        else:
            rows.append((place, cells["head"], cells["relation"], cells["tail"], own))
    context.stats.read += table.rows_read
    context.account.append(table.account())
    return table, pl.DataFrame(rows, SCHEMA, orient="row")


def check_reading(
    read: list[tuple[Table, pl.DataFrame]], ids: Collection[str], context: PlanContext
) -> None:
    """`ids` are those of the entity table."""
    options, is_ordered = context.inputs.graph, "head" in context.inputs.graph.columns
    later_rows = pl.concat(rows[1:] for _, rows in read)
    is_benchmark = len(read) == 3 and all(t.file.name.endswith((".txt", ".tsv")) for t, _ in read)
    distinct = pl.concat(rows for _, rows in read).select(pl.col(ENDS).n_unique()).row(0)
    others_recur = 2 * later_rows["relation"].is_duplicated().sum() > len(later_rows) > 1
    for table, rows in ((table, rows) for table, rows in read if len(rows)):
        head, relation, tail = first = rows.select(ENDS).row(0)
        if table.header and not is_ordered:
            _check_headings(table, relation, options.columns)
        if table.header or (head in ids and tail in ids and relation not in ids):
            continue
        is_borne_out = (is_benchmark or head in ids or tail in ids) and relation not in ids
        if not (is_ordered or (is_borne_out and distinct[1] == min(distinct))):
            raise table.needs_header(", or give the order: --columns head relation tail")
        recurs = any(cell in later_rows[role] for role, cell in zip(ENDS, first, strict=True))
        is_odd = heading(relation) in HEADINGS or (others_recur and table is read[0][0])
        require(
            options.no_header or recurs or not is_odd,
            f"{table.file.name}: the row {', '.join(first)} may be a header or a fact. Pass "
            f"--columns 'head={head}' 'relation={relation}' 'tail={tail}', or add --no-header.",
        )


def _check_headings(table: Table, first_relation: str, flag: tuple[str, ...]) -> None:
    """A vague heading counts only if no unknown column could have its role instead."""
    taken = {role: table.header[table.places[role]] for role in ENDS}
    is_edge_list = [heading(taken[end]) for end in ("head", "tail")] == ["source", "target"]
    unknown = [x for x in table.unused if heading(x) not in HARMLESS + ["id"] * is_edge_list]
    ends_lead = is_edge_list and set(unknown).isdisjoint(table.header[: table.places["head"]])
    is_gephi_type = first_relation.lower() in ("directed", "undirected")
    for role in ["relation"] if ends_lead else ENDS:
        is_vague = heading(taken[role]) in COLUMNS[role][-1].split()
        require(
            not (is_vague and (unknown or is_gephi_type)) or any(f"{role}=" in w for w in flag),
            f"{table.file.name}: the {role} could be the column {taken[role]!r}, or "
            f"{unknown[0] if unknown else 'none'!r}. Choose with --columns {role}=HEADING.",
        )
