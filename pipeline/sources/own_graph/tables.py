"""Reads the rows of a graph's tables, and refuses a table that could be read in two ways.

The rule: --columns wins, and then a documented heading or layout. Where two readings remain, the
build stops, and names both and the flag that chooses. So a header never becomes a fact, and an
unknown column never becomes a head, a relation or a tail.
"""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from pipeline.planning.tasks import PlanContext
from schemas.errors import require
from schemas.io.files import File
from schemas.io.tables import IMAGE_TEXT_COLUMNS, Columns, Table, heading
from schemas.runtime.cli import check_columns_flag
from schemas.splits import SPLITS, Split, parse_split

TRIPLET = ("head", "relation", "tail")
# The last group of each of these three is vague: a start may be a date, and a type a product's.
FACT_COLUMNS: Columns = {
    "head": ("head", "head_id subject", "source from start h"),
    "relation": ("relation", "relation_id relationship predicate", "type label property r"),
    "tail": ("tail", "tail_id object", "target to end value t"),
    "split": ("split",),
}
ENTITY_COLUMNS: Columns = {
    "id": ("id", "entity_id product_id sku", "entity node key product", "name"),
    "name": ("name", "title", "label"),
    "text": ("text", "caption"),
    "description": ("description", "definition", "gloss"),
    "image": IMAGE_TEXT_COLUMNS["image"],
}
RELATION_COLUMNS: Columns = {
    "relation_id": ("id", "relation_id", "relation predicate"),
    "phrase": ("phrase", "text", "name label", "description"),
}
NUMBER_HEADINGS = ("index", "weight", "score", "confidence")  # never a head, relation or tail
LIKELY_HEADINGS = ("relation", "relationship", "predicate", "property", "attribute", "link")
GEPHI_EDGE_TYPES = ("directed", "undirected")


class GraphFiles(NamedTuple):
    """The tables of a graph. The first three hold facts."""

    train: File
    dev: File | None
    test: File | None
    entities: File | None
    relations: File | None


def check_column_roles(words: Sequence[str], files: GraphFiles) -> None:
    """Refuses a --columns that is malformed, or that names a role of a table that is not there."""
    order = [word for word in words if "=" not in word]
    named = [word for word in words if "=" in word]
    require(
        not order or all(order.count(role) == 1 for role in TRIPLET),
        "--columns must name head, relation and tail, once each and with spaces between.",
    )
    check_columns_flag(
        named, [*ENTITY_COLUMNS, *RELATION_COLUMNS, *(() if order else FACT_COLUMNS)]
    )
    for role in (word.partition("=")[0] for word in named):
        require(
            role in FACT_COLUMNS or (files.entities if role in ENTITY_COLUMNS else files.relations),
            f"--columns would be ignored: no table has {role}.",
        )


def first_reason(**conditions: pl.Expr) -> pl.Expr:
    """Returns, for each row, the name of the first condition that holds, or else null."""
    return pl.coalesce(pl.when(holds).then(pl.lit(name)) for name, holds in conditions.items())


def reject_rows(
    rows: pl.DataFrame, reason: pl.Expr, context: PlanContext, facts_lost: int
) -> pl.DataFrame:
    """Lists the rows that have a `reason` as rejects, and returns the others.

    `facts_lost` is how many facts each reject costs: 1 for a fact, and 0 for any other row.
    """
    for file, place, name in rows.select("file", "place", reason=reason).drop_nulls().iter_rows():
        context.stats.reject(file, place, name, rows=facts_lost)
    return rows.filter(reason.is_null())


def _read_rows(table: Table, context: PlanContext) -> pl.DataFrame:
    """Returns a table's rows, with the columns `file`, `place`, `fault` and one for each role."""
    rows = pl.DataFrame(
        [(table.file.name, place, fault, *cells.values()) for place, cells, fault in table],
        schema=dict.fromkeys(["file", "place", "fault", *table.positions], pl.String),
        orient="row",
    )
    context.input_report.append(table.input_report())
    return rows


def read_facts(files: GraphFiles, context: PlanContext) -> pl.DataFrame:
    """Returns the valid rows of all tables of facts, as they were written, and rejects the others.

    The columns are `file`, `place`, `head`, `relation`, `tail`, `split` and `may_be_header`. The
    split is a position in SPLITS, or null if the user supplied none. `may_be_header` marks the
    first row of each table that has no known header.
    """
    return pl.concat(
        _read_fact_table(file, split if files.dev or files.test else None, context)
        for split, file in zip(SPLITS, (files.train, files.dev, files.test), strict=True)
        if file
    )


def _read_fact_table(file: File, file_split: Split | None, context: PlanContext) -> pl.DataFrame:
    """Reads one table of facts. `file_split` is the split that the file's name gives."""
    flag = context.own_data.columns
    table = Table(file, FACT_COLUMNS, TRIPLET, flag, assumed=TRIPLET)
    rows = _read_rows(table, context)
    context.stats.read += len(rows)
    if table.header and "head" not in flag:
        _check_vague_headings(table, rows["relation"], flag)
    has_split_column = "split" in rows.columns
    rows = rows.with_columns(
        split=pl.col("split").map_elements(parse_split, pl.String)
        if has_split_column
        else pl.lit(file_split, pl.String)
    )
    # The training file may hold rows of any split, but the other two only their own.
    allowed = SPLITS if file_split in (None, "train") else [file_split]
    reason = first_reason(
        row_malformed=pl.col("fault").is_not_null(),
        cell_empty=pl.any_horizontal(pl.col(TRIPLET) == ""),
        split_unknown=has_split_column & ~pl.col("split").is_in(allowed).fill_null(False),
    )
    return reject_rows(rows, reason, context, facts_lost=1).select(
        "file",
        "place",
        *TRIPLET,
        split=pl.col("split").replace_strict(SPLITS, range(len(SPLITS)), return_dtype=pl.Int64),
        may_be_header=(pl.row_index() == 0) & (not table.header),
    )


def _check_vague_headings(table: Table, relations: pl.Series, flag: Sequence[str]) -> None:
    """Refuses a vague heading, such as "value", if an unknown column could have its role instead.

    An edge list with `source` and `target` is a documented layout: its `id` numbers the edges, and
    its ends are in doubt only if an unknown column stands before `source`.
    """
    names = {role: table.header[table.positions[role]] for role in TRIPLET}
    is_edge_list = heading(names["head"]) == "source" and heading(names["tail"]) == "target"
    harmless = (*NUMBER_HEADINGS, "id") if is_edge_list else NUMBER_HEADINGS
    unknown = [name for name in table.unused if heading(name) not in harmless]
    before_head = table.header[: table.positions["head"]]
    ends_are_clear = is_edge_list and set(unknown).isdisjoint(before_head)
    for role in ["relation"] if ends_are_clear else TRIPLET:
        is_vague = heading(names[role]) in FACT_COLUMNS[role][-1].split()
        if is_vague and not any(word.startswith(f"{role}=") for word in flag):
            require(
                not unknown,
                f"{table.file.name}: the {role} could be the column {names[role]!r}, or "
                f"{' or '.join(map(repr, unknown))}. Choose with --columns {role}=HEADING.",
            )
            require(
                role != "relation" or str(relations.first()).lower() not in GEPHI_EDGE_TYPES,
                f"{table.file.name}: the relation could be the column {names[role]!r}, but that "
                "holds Gephi's edge types. Choose with --columns relation=HEADING.",
            )


def check_headerless_facts(
    facts: pl.DataFrame, files: GraphFiles, ids: pl.Series, context: PlanContext
) -> None:
    """Refuses a table without a known header if its order or its first row is in doubt.

    `facts` comes from `read_facts`, and `ids` are those of the entity table.
    """
    options = context.own_data
    other_rows = facts.remove("may_be_header")
    is_benchmark = all(
        file and file.name.endswith((".txt", ".tsv"))
        for file in (files.train, files.dev, files.test)
    )
    for tables_before, row in enumerate(facts.filter("may_be_header").iter_rows(named=True)):
        listed = {role for role in TRIPLET if row[role] in ids}
        if listed == {"head", "tail"}:
            continue
        cells = ", ".join(row[role] for role in TRIPLET)
        # Benchmarks share their file names but not their order, so the cells must bear it out.
        require(
            "head" in options.columns
            or (
                (is_benchmark or listed)
                and "relation" not in listed
                and facts["relation"].n_unique() == min(facts[role].n_unique() for role in TRIPLET)
            ),
            f"{row['file']} needs a header row with known headings, but starts with {cells[:100]}. "
            "Name other headings with --columns head=HEADING relation=HEADING tail=HEADING, "
            "or give the order: --columns head relation tail.",
        )
        # A heading would not occur again in its column. Weaker signs of a fact are a listed id,
        # an earlier table that had no header either, and that there is no other row.
        recurs = any(row[role] in other_rows[role] for role in TRIPLET)
        seems_a_fact = listed or tables_before or other_rows.is_empty()
        require(
            options.no_header
            or recurs
            or (seems_a_fact and heading(row["relation"]) not in LIKELY_HEADINGS),
            f"{row['file']}: the row {cells} may be a header or a fact. "
            f"Pass --columns 'head={row['head']}' 'relation={row['relation']}' "
            f"'tail={row['tail']}', or add --no-header.",
        )


def read_lookup_table(
    file: File, columns: Columns, roles: tuple[str, str], facts: pl.DataFrame, context: PlanContext
) -> pl.DataFrame:
    """Returns the valid rows of a table of entities or of relations, and rejects the others.

    The result has a column for every role, which is empty if the table lacks it. `roles` are those
    of the id and the text. They are also the two columns of a table without a header, which must
    have KG-BERT's file name or start with an id that the `facts` use.
    """
    id, text = roles
    flag = [word for word in context.own_data.columns if "=" in word]
    table = Table(file, columns, [id], flag, assumed=roles)
    rows = _read_rows(table, context)
    if not (
        table.header or "2text" in file.basename or any(rows[id][0] in facts[r] for r in TRIPLET)
    ):
        raise table.missing_header(f"{rows[id][0]}, {rows[text][0]}")
    require(
        len(set(table.positions.values())) > 1 or not table.unused,
        f"{file.name} has no known column beside its ids. Choose with --columns {text}=HEADING.",
    )
    reason = first_reason(row_malformed=pl.col("fault").is_not_null(), id_missing=pl.col(id) == "")
    return reject_rows(rows, reason, context, facts_lost=0).with_columns(
        pl.lit("").alias(role) for role in columns if role not in rows.columns
    )
