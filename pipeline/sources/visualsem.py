"""VisualSem: each end of a triplet has its English glosses and one of its images."""

import re
from collections.abc import Iterator
from functools import cache

import polars as pl
from msgspec import Raw, Struct

from pipeline.graph.cleaning import clean_edges, without_entities
from pipeline.graph.splits import digests_of_possible_twins, texts_frame, with_split
from pipeline.graph.tasks import plan_graph
from pipeline.output.source_stats import MAX_TEXT_LENGTH
from pipeline.planning.inputs import SourceInputs
from pipeline.planning.tasks import PlanContext, ShardTask
from schemas.errors import require
from schemas.io import storage
from schemas.io.archives import TAR
from schemas.io.files import File, parse_item, parse_json
from schemas.io.folders import Folder
from schemas.io.images import looks_like_image
from schemas.records import Entity
from schemas.relations import VISUALSEM
from schemas.runtime.hashing import mix, stable_hash

MEMBERS_PER_TRIAL_EDGE = 50
IMAGES_ARCHIVE = rf"images\.v2{TAR}", f"images{TAR}"
EDGE_COLUMNS = dict.fromkeys(["head", "relation", "tail"], pl.String)


class Node(Struct):
    ms: str = ""  # main sense: WN:EN:space_heater
    gl: list[str] = []
    ims: list[str] = []


class Tuple(Struct):
    s: str  # the head; the key that lists it is the tail
    r: str


class Glosses(Struct):
    en: list[str] = []


def locate(inputs: SourceInputs) -> list[File]:
    folder = inputs["visualsem"]
    nodes = folder.need("nodes.v2.json", r"nodes\.v2\.json", r"nodes\.json")
    name = f"tuples{_version(nodes)}.json"
    require(
        folder.matching("|".join([*IMAGES_ARCHIVE, r".*\.jpg"])),
        f"{folder.url} holds no images: add images.tgz, packed or unpacked.",
    )
    return [nodes, folder.need(f"{name} to go with {nodes.basename}", re.escape(name))]


def _version(nodes: File) -> str:
    """The files of one release are never mixed with those of the other."""
    return ".v2" if ".v2" in nodes.basename.lower() else ""


def plan(context: PlanContext, located: list[File]) -> Iterator[ShardTask]:
    folder, seed = context.inputs["visualsem"], context.settings.seed
    nodes_file, tuples_file = located
    nodes = _read_nodes(nodes_file, context)
    edges, numbered = clean_edges(_read_edges(tuples_file, nodes, context), context)
    glosses = _read_glosses(folder, _version(nodes_file), context)

    connected = sorted({*edges["head"], *edges["tail"]})
    allowed = {id: nodes[id].ims for id in connected}
    if (excluded := context.inputs.excluded).paths:
        allowed = {
            id: [name for name in names if not excluded.covers(_missing(name))]
            for id, names in allowed.items()
        }
    drawn = {
        id: min(names, key=lambda name: stable_hash(seed, id, name))
        for id, names in allowed.items()
        if names
    }
    files = _find_images(folder, set(drawn.values()), context)
    images = {id: files[name] for id, name in drawn.items() if name in files}

    @cache
    def entity(id: str) -> Entity:
        texts = [" ".join(text.split()) for text in [*glosses.get(id, ()), *nodes[id].gl]]
        texts = [text for text in dict.fromkeys(texts) if 0 < len(text) <= MAX_TEXT_LENGTH]
        return Entity(id, tuple(texts or _lemma(nodes[id])))

    unseen = [id for id in connected if id not in drawn and not entity(id).texts]
    edges = without_entities(edges, unseen, context)
    texts = texts_frame({id: entity(id).texts for id in connected})
    digests = digests_of_possible_twins(images)
    edges = with_split(edges, numbered, texts, digests, context)

    blank = [id for id in drawn if id not in images and not entity(id).texts]
    images |= {id: _missing(drawn[id]) for id in blank}
    chosen = _draw_edges(edges, context.settings.triplets_per_node, seed)
    context.stats.leave_out("not_drawn", len(edges) - len(chosen))
    return plan_graph("visualsem", edges, chosen, entity, images, context)


def _lemma(node: Node) -> list[str]:
    """What stands in for a node's glosses when it has none."""
    *prefix, lemma = node.ms.split(":", 2)
    return [lemma.replace("_", " ")] if prefix[1:] == ["EN"] and lemma else []


def _read_nodes(file: File, context: PlanContext) -> dict[str, Node]:
    nodes = {}
    for id, raw in file.read_json(dict[str, Raw]).items():
        node = parse_item(raw, Node)
        if node and (node.ims or _lemma(node) or any(map(str.strip, node.gl))):
            nodes[id] = node
        else:
            context.stats.reject(file.name, id, "node_malformed", rows=0)
    return nodes


def _read_edges(file: File, nodes: dict[str, Node], context: PlanContext) -> pl.DataFrame:
    rows, stats = [], context.stats
    for tail, items in file.read_json(dict[str, list[Raw]]).items():
        stats.read += len(items)
        for position, raw in enumerate(items):
            if (item := parse_item(raw, Tuple)) is None:
                stats.reject(file.name, f"{tail}[{position}]", "tuple_malformed")
            elif item.r not in VISUALSEM:
                stats.leave_out("other_relation")
            elif item.s not in nodes or tail not in nodes:
                stats.reject(file.name, f"{tail}[{position}]", "node_unknown")
            else:
                rows.append((item.s, VISUALSEM[item.r], tail))
    return pl.DataFrame(rows, EDGE_COLUMNS, orient="row").with_columns(weight=1.0)


def _read_glosses(folder: Folder, version: str, context: PlanContext) -> dict[str, list[str]]:
    """The archive first: both releases unpack their glosses under one name."""
    file = folder.find(f"glosses{re.escape(version)}{TAR}", r"nodes\.glosses\.json")
    if file and file.name.lower().endswith(".json"):
        data = file.read()
    elif file:
        found = [data for name, data in file.stream_tar() if name.endswith("nodes.glosses.json")]
        require(found, f"{file.name} holds no nodes.glosses.json.")
        data = found[0]
    else:
        context.stats.notes.append("No glosses.v2.tgz: only the nodes' own glosses are used.")
        return {}
    glosses = {}
    for item in parse_json(file.name, data, list[dict[str, Raw]]):
        for id, raw in item.items():
            if found_glosses := parse_item(raw, Glosses):
                glosses[id] = found_glosses.en
            elif id != "available_languages":
                context.stats.reject(file.name, id, "glosses_malformed", rows=0)
    return glosses


def _draw_edges(edges: pl.DataFrame, per_node: int, seed: int) -> pl.DataFrame:
    """A node draws a relation and then an edge, since 82% of all edges are "related to".

    It draws among the edges that it heads; one that heads none, among those left that end at it.
    """
    chosen = edges.clear()
    for end in ("head", "tail"):
        left = edges.join(chosen, on="draw", how="anti")
        left = left.join(chosen, left_on=end, right_on="head", how="anti").sort("draw")
        kinds = left["relation"].rank("dense").to_numpy()
        nodes = mix(left[f"{end}_number"].to_numpy(), stable_hash(seed, end))
        turn = pl.int_range(pl.len()).over(end, "relation")
        left = left.sort(turn, pl.Series(mix(kinds, nodes)), "draw")
        chosen = pl.concat([chosen, left.filter(pl.int_range(pl.len()).over(end) < per_node)])
    return chosen


def _find_images(folder: Folder, wanted: set[str], context: PlanContext) -> dict[str, File]:
    """Takes what is unpacked, and stages the rest: a compressed tar cannot seek."""
    files: dict[str, File] = {}
    has_archive = bool(folder.matching("|".join(IMAGES_ARCHIVE)))
    for file in folder.files:
        if (name := _stem(file.name)) in wanted:
            if file.name.endswith(f"/images/{name[:2]}/{file.basename}"):  # the official place
                files[name] = file
            elif not has_archive:
                files.setdefault(name, file)
    # A trial does not wait for 31 GB: nodes whose image comes later go without.
    limit = context.settings.limit and context.settings.limit * MEMBERS_PER_TRIAL_EDGE
    cut_short = False
    if len(files) < len(wanted) and (archive := folder.find(*IMAGES_ARCHIVE)):
        with (
            storage.atomic_write(context.scratch_url, durable=False) as draft,
            draft.open("wb") as staged,
        ):
            for count, (member, data) in enumerate(archive.stream_tar()):
                if cut_short := count == limit:
                    break
                if (name := _stem(member)) in wanted and name not in files:
                    span = staged.tell(), staged.tell() + len(data)
                    path = f"{archive.name}/{member}"
                    files[name] = File(path, context.scratch_url, len(data), *span)
                    staged.write(data)
    return files if cut_short else {name: files.get(name) or _missing(name) for name in wanted}


def _missing(name: str) -> File:
    return File(f"visualsem/images/{name[:2]}/{name}.jpg", url="")


def _stem(path: str) -> str:
    """The hash in an image's name. Features and other files may be named by it too."""
    return path.rpartition("/")[2].rpartition(".")[0] if looks_like_image(path) else ""
