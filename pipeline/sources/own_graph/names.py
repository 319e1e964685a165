"""Works out what the names in a user's facts stand for: entities, images and relation phrases.

`resolve_ends` and `resolve_relations` each return a row for each different `cell` of the facts. Its
`value` replaces the cell, unless it has a `reason` to reject the facts that use it.
"""

import polars as pl

from pipeline.planning.source_stats import MAX_TEXT_LENGTH
from pipeline.planning.tasks import PlanContext
from pipeline.sources.own_graph.tables import (
    ENTITY_COLUMNS,
    RELATION_COLUMNS,
    first_reason,
    read_lookup_table,
    reject_rows,
)
from schemas.errors import require
from schemas.io.files import File
from schemas.io.images import IMAGE_SUFFIXES, READABLE_SUFFIXES

# An entity's key is this prefix and its id, or else its text. No text starts with a line break.
ID_PREFIX = "\n"
_IMAGE_NAME = rf"(?i)\.({'|'.join(suffix[1:] for suffix in READABLE_SUFFIXES)})$"
_FILE_NAME = rf"(?i)\S\.({'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)}|pdf|mp4|mov)(\?\S*)?$"


def read_entities(file: File | None, facts: pl.DataFrame, context: PlanContext) -> pl.DataFrame:
    """Returns the `id`, `texts` and `image_paths` of each entity in the entity table, if any."""
    if not file:
        return pl.DataFrame(schema={"id": str, "texts": pl.List(str), "image_paths": pl.List(str)})
    rows = read_lookup_table(file, ENTITY_COLUMNS, ("id", "text"), facts, context)
    require(len(rows), f"{file.name} lists no entities.")
    roles = ["name", "text", "description", "image"]
    cells = rows.with_columns(role=roles, cell=pl.concat_list(roles)).explode("role", "cell")
    cell = pl.col("cell")
    # Each cell is a text or an image's path. In a row without an image, any cell may be a path.
    is_path = (pl.col("role") == "image") | (
        (pl.col("image") == "") & cell.str.contains(_IMAGE_NAME)
    )
    reason = first_reason(
        text_too_long=~is_path & (cell.str.len_chars() > MAX_TEXT_LENGTH),
        text_is_file_name=~is_path & cell.str.contains(_FILE_NAME),
    )
    return (
        reject_rows(cells, reason, context, facts_lost=0)
        .select(
            id=_tidy(pl.col("id")),
            texts=pl.when(cell != "", ~is_path).then(_tidy(cell)),
            image_paths=pl.when(cell != "", is_path).then(cell),
        )
        .group_by("id")
        .agg(pl.all().drop_nulls().unique(maintain_order=True))
        .pipe(_fill_in_from_ids)
    )


def _fill_in_from_ids(entities: pl.DataFrame) -> pl.DataFrame:
    """Uses the id as the image of an entity without one, or as the text of one with neither."""
    id = pl.col("id")
    no_text = pl.col("texts").list.len() == 0
    no_image = pl.col("image_paths").list.len() == 0
    is_path = id.str.contains(_IMAGE_NAME) | (no_text & id.str.contains(_FILE_NAME))
    return entities.with_columns(
        image_paths=pl.when(no_image, is_path).then(pl.concat_list(id)).otherwise("image_paths"),
        texts=pl.when(no_image, no_text, ~is_path)
        .then(pl.concat_list(_as_words(id.str.head(MAX_TEXT_LENGTH))))
        .otherwise("texts"),
    )


def with_named_images(entities: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Adds an entity for each head or tail that is a file name, so that none becomes a text."""
    name = pl.col("name")
    is_listed = name.str.to_lowercase().is_in(entities["id"].str.to_lowercase().implode())
    images = (
        _ends(facts)
        .filter(name.str.contains(_FILE_NAME), ~is_listed)
        .group_by(id=name)
        .agg(texts=[], image_paths="cell")
    )
    return pl.concat([entities, images], how="vertical_relaxed")


def resolve_ends(facts: pl.DataFrame, entities: pl.DataFrame) -> pl.DataFrame:
    """Returns the entity's key for each head and tail. A name that is no id is its own text.

    But a name that looks like one of the ids would be a meaningless text, and is rejected.
    """
    name, id = pl.col("name"), pl.col("id")
    ids = entities.select(
        id,
        lower=id.str.to_lowercase(),
        without_zeros=pl.when(id.str.contains(r"^\d+$")).then(id.str.strip_chars_start("0")),
        pattern=_digit_pattern(id),
    )
    # An id matches in any letter case, unless two ids differ in nothing else.
    by_lower = ids.unique("lower", keep="none")
    match = pl.coalesce(
        pl.when(name.is_in(ids["id"].implode())).then(name),
        name.str.to_lowercase().replace_strict(by_lower["lower"], by_lower["id"], default=None),
    )
    reason = first_reason(
        id_with_other_leading_zeros=name.str.strip_chars_start("0").is_in(
            ids["without_zeros"].implode()
        ),
        id_not_in_entity_table=_digit_pattern(name).is_in(ids["pattern"].implode()),
        text_too_long=name.str.len_chars() > MAX_TEXT_LENGTH,
    )
    return (
        _ends(facts)
        .with_columns(id=match)
        .select(
            "cell",
            value=pl.coalesce(ID_PREFIX + id, _as_words(name)),
            reason=pl.when(id.is_null()).then(reason),
        )
    )


def resolve_relations(file: File | None, facts: pl.DataFrame, context: PlanContext) -> pl.DataFrame:
    """Returns each relation's phrase: that of the relation table, or else its name as words."""
    cell = pl.col("cell")
    relations = facts.select(cell=pl.col("relation").unique(maintain_order=True))
    phrases = _read_phrases(file, facts, context) if file else {}
    listed = (
        _tidy(cell).str.to_lowercase().replace_strict(phrases, default=None, return_dtype=pl.String)
    )
    if file:
        context.stats.notes += [
            f"--relations lacks {name[:60]!r}, so its name is its phrase."
            for name in relations.filter(listed.is_null())["cell"][:3]
        ]
    # UsedFor, used_for, YAGO's <usedFor> and ConceptNet's /r/UsedFor are all "used for".
    words = _tidy(
        cell.str.replace_all("([a-z])([A-Z])", "$1 $2")
        .str.replace("^<(.*)>$", "$1")
        .str.replace_all("_|^/r/", " ")
    )
    phrase = pl.coalesce(listed, pl.when(words != "").then(words), cell).str.to_lowercase()
    return relations.with_columns(
        value=phrase, reason=first_reason(text_too_long=phrase.str.len_chars() > MAX_TEXT_LENGTH)
    )


def _read_phrases(file: File, facts: pl.DataFrame, context: PlanContext) -> dict[str, str]:
    """Returns the first phrase of each relation in the table, by its id. Both are in lower case."""
    rows = read_lookup_table(file, RELATION_COLUMNS, ("relation_id", "phrase"), facts, context)
    rows = rows.with_columns(_tidy(pl.col("relation_id", "phrase")).str.to_lowercase())
    phrase = pl.col("phrase")
    reason = first_reason(
        row_malformed=phrase == "",
        second_phrase=phrase != phrase.filter(phrase != "").first().over("relation_id"),
    )
    rows = reject_rows(rows, reason, context, facts_lost=0)
    require(len(rows), f"{file.name} gives no relation a phrase.")
    return dict(rows.select("relation_id", "phrase").iter_rows())


def _ends(facts: pl.DataFrame) -> pl.DataFrame:
    """Returns each different head and tail as it was written (`cell`) and tidied (`name`)."""
    cells = pl.concat([facts["head"], facts["tail"]]).unique().to_frame("cell")
    return cells.with_columns(name=_tidy(pl.col("cell")))


def _tidy(cell: pl.Expr) -> pl.Expr:
    """Returns a cell in composed Unicode, with single spaces between its words."""
    return cell.str.normalize("NFC").str.replace_all(r"\s+", " ").str.strip_chars()


def _as_words(name: pl.Expr) -> pl.Expr:
    """Returns a name as a text: <Elm_Harbour> is "elm harbour". CLIP ignores letter case too."""
    words = _tidy(name.str.replace("^<(.*)>$", "$1").str.replace_all("_", " "))
    is_text_already = name.str.contains(" ") | (words == "")
    return pl.when(is_text_already).then(name).otherwise(words).str.to_lowercase()


def _digit_pattern(name: pl.Expr) -> pl.Expr:
    """Returns a name in lower case and with each digit as 0, so that P017 and p204 are equal."""
    return name.str.to_lowercase().str.replace_all(r"\d", "0")
