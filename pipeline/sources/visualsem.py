"""Reads VisualSem. Each end of a triplet gets its node's English glosses and one of its images."""

import re
from functools import cache

import polars as pl
from msgspec import Raw, Struct, field

from pipeline.graph.cleaning import EDGE_SCHEMA, clean_edges, without_entities
from pipeline.graph.splits import digests_of_possible_duplicates, texts_frame, with_split
from pipeline.graph.tasks import plan_graph
from pipeline.planning.source_stats import MAX_TEXT_LENGTH, SourceStats
from pipeline.planning.tasks import Plan, PlanContext
from schemas.errors import require
from schemas.io import storage
from schemas.io.archives import TAR_SUFFIX
from schemas.io.files import File, parse_item, parse_json
from schemas.io.folders import Folder
from schemas.io.images import looks_like_image
from schemas.records import Entity
from schemas.relations import VISUALSEM
from schemas.runtime.hashing import mix, stable_hash

# Patterns, the preferred one first.
IMAGE_ARCHIVES = (rf"images\.v2{TAR_SUFFIX}", f"images{TAR_SUFFIX}")
ARCHIVE_MEMBERS_PER_EDGE = 50  # how far into the image archive a build with --limit reads


class Node(Struct):
    """A value in nodes.v2.json, whose keys are the nodes' ids."""

    main_sense: str = field(name="ms", default="")  # such as WN:EN:space_heater
    glosses: list[str] = field(name="gl", default_factory=list)
    image_names: list[str] = field(name="ims", default_factory=list)  # hashes, without a suffix

    def lemmas(self) -> list[str]:
        """Returns the main sense as a text, if it is English. It stands in for absent glosses."""
        *prefix, lemma = self.main_sense.split(":", 2)
        return [lemma.replace("_", " ")] if prefix[1:] == ["EN"] and lemma else []


class IncomingEdge(Struct):
    """An item in tuples.v2.json, which lists each edge under the id of its tail."""

    head: str = field(name="s")
    relation: str = field(name="r")


class Glosses(Struct):
    en: list[str] = []


def locate(context: PlanContext) -> list[File]:
    """Returns the files of nodes and of edges, having checked that there are images too."""
    folder = context.folder("visualsem")
    nodes = folder.require_file("nodes.v2.json", r"nodes\.v2\.json", r"nodes\.json")
    tuples_name = f"tuples{_version_suffix(nodes)}.json"
    require(
        folder.matching("|".join([*IMAGE_ARCHIVES, r".*\.jpg"])),
        f"{folder.url} holds no images: add images.tgz, packed or unpacked.",
    )
    return [
        nodes,
        folder.require_file(f"{tuples_name} to go with {nodes.basename}", re.escape(tuples_name)),
    ]


def _version_suffix(nodes_file: File) -> str:
    """Returns ".v2" or "". The other files must match, so that two releases are never mixed."""
    return ".v2" if ".v2" in nodes_file.basename.lower() else ""


def plan(context: PlanContext, located: list[File]) -> Plan:
    """Reads, cleans and splits the graph, and draws an image and some edges for each node."""
    folder = context.folder("visualsem")
    nodes_file, tuples_file = located
    nodes = _read_nodes(nodes_file, context.stats)
    edges, numbered_nodes = clean_edges(_read_edges(tuples_file, nodes, context.stats), context)
    glosses = _read_glosses(folder, _version_suffix(nodes_file), context.stats)

    connected = {id: nodes[id] for id in sorted({*edges["head"], *edges["tail"]})}
    image_names = _draw_images(connected, context)
    files = _find_images(folder, set(image_names.values()), context)
    images = {id: files[name] for id, name in image_names.items() if name in files}

    @cache
    def entity(id: str) -> Entity:
        texts = [" ".join(text.split()) for text in [*glosses.get(id, ()), *nodes[id].glosses]]
        texts = [text for text in dict.fromkeys(texts) if 0 < len(text) <= MAX_TEXT_LENGTH]
        return Entity(id, tuple(texts or nodes[id].lemmas()))

    textless = [id for id in connected if not entity(id).texts]
    edges = without_entities(edges, [id for id in textless if id not in image_names], context)
    texts = texts_frame({id: entity(id).texts for id in connected})
    edges = with_split(
        edges, numbered_nodes, texts, digests_of_possible_duplicates(images), context
    )

    # With --limit a node may lack its image. If it has no text either, its edges are rejected.
    images = {id: _missing_image(image_names[id]) for id in textless if id in image_names} | images
    chosen = _draw_edges(edges, context.settings.triplets_per_node, context.settings.seed)
    context.stats.leave_out("not_drawn", len(edges) - len(chosen))
    return plan_graph("visualsem", edges, chosen, entity, images, context)


def _read_nodes(file: File, stats: SourceStats) -> dict[str, Node]:
    """Returns the nodes that have an image or a text, by id."""
    nodes = {}
    for id, raw in file.read_json(dict[str, Raw]).items():
        node = parse_item(raw, Node)
        if node and (node.image_names or node.lemmas() or any(map(str.strip, node.glosses))):
            nodes[id] = node
        else:
            stats.reject(file.name, id, "node_malformed", rows=0)
    return nodes


def _read_edges(file: File, nodes: dict[str, Node], stats: SourceStats) -> pl.DataFrame:
    """Returns the edges between known nodes in EDGE_SCHEMA. All have the weight 1."""
    rows = []
    for tail, items in file.read_json(dict[str, list[Raw]]).items():
        stats.read += len(items)
        for position, raw in enumerate(items):
            if (edge := parse_item(raw, IncomingEdge)) is None:
                stats.reject(file.name, f"{tail}[{position}]", "tuple_malformed")
            elif edge.relation not in VISUALSEM:
                stats.leave_out("other_relation")
            elif edge.head not in nodes or tail not in nodes:
                stats.reject(file.name, f"{tail}[{position}]", "node_unknown")
            else:
                rows.append((edge.head, VISUALSEM[edge.relation], tail, 1.0))
    return pl.DataFrame(rows, EDGE_SCHEMA, orient="row")


def _read_glosses(folder: Folder, version_suffix: str, stats: SourceStats) -> dict[str, list[str]]:
    """Returns the English glosses by node id.

    The archive is preferred, since both releases unpack their glosses under the same name.
    """
    file = folder.find(f"glosses{re.escape(version_suffix)}{TAR_SUFFIX}", r"nodes\.glosses\.json")
    if file is None:
        stats.notes.append("No glosses.v2.tgz: only the nodes' own glosses are used.")
        return {}
    contents = (
        [file.read()]
        if file.name.lower().endswith(".json")
        else [data for name, data in file.stream_tar() if name.endswith("nodes.glosses.json")]
    )
    require(contents, f"{file.name} holds no nodes.glosses.json.")
    glosses = {}
    for item in parse_json(file.name, contents[0], list[dict[str, Raw]]):
        for id, raw in item.items():
            if parsed := parse_item(raw, Glosses):
                glosses[id] = parsed.en
            elif id != "available_languages":
                stats.reject(file.name, id, "glosses_malformed", rows=0)
    return glosses


def _draw_edges(edges: pl.DataFrame, per_node: int, seed: int) -> pl.DataFrame:
    """Returns up to `per_node` random edges of each node.

    A node draws a relation first and then an edge, since 82% of all edges are "related to". It
    draws among its outgoing edges. A node without any draws among the incoming edges that are left.
    """
    chosen = edges.clear()
    for end in ("head", "tail"):
        candidates = (
            edges.join(chosen, on="draw", how="anti")
            .join(chosen, left_on=end, right_on="head", how="anti")
            .sort("draw")
        )
        # A node takes one edge of each relation, in its own random order, before any second edge.
        rank_in_relation = pl.int_range(pl.len()).over(end, "relation")
        node_salts = mix(candidates[f"{end}_number"].to_numpy(), stable_hash(seed, end))
        relation_order = mix(candidates["relation"].rank("dense").to_numpy(), node_salts)
        ranked = candidates.sort(rank_in_relation, pl.Series(relation_order), "draw")
        chosen = pl.concat([chosen, ranked.filter(pl.int_range(pl.len()).over(end) < per_node)])
    return chosen


def _draw_images(nodes: dict[str, Node], context: PlanContext) -> dict[str, str]:
    """Returns the name of one random image for each node that has one that is not excluded."""
    excluded = context.excluded
    allowed = {
        id: [
            name
            for name in node.image_names
            if not (excluded.paths and excluded.covers(_missing_image(name)))
        ]
        for id, node in nodes.items()
    }
    return {
        id: min(names, key=lambda name: stable_hash(context.settings.seed, id, name))
        for id, names in allowed.items()
        if names
    }


def _find_images(folder: Folder, wanted: set[str], context: PlanContext) -> dict[str, File]:
    """Returns the file of each wanted image, by name.

    Unpacked files are used where they lie. The others are copied from the archive into one scratch
    file, because a worker cannot seek in a compressed tar. With --limit only the start of the
    archive's 31 GB is read, and images that come later are absent from the result.
    """
    files: dict[str, File] = {}
    has_archive = bool(folder.matching("|".join(IMAGE_ARCHIVES)))
    for file in folder.files:
        if (name := _image_name(file.name)) in wanted:
            is_in_official_place = file.name.endswith(f"/images/{name[:2]}/{file.basename}")
            if is_in_official_place or not (has_archive or name in files):
                files[name] = file

    limit = context.settings.limit
    if len(files) < len(wanted) and (archive := folder.find(*IMAGE_ARCHIVES)):
        with (
            storage.atomic_write(context.scratch_url, durable=False) as draft,
            draft.open("wb") as scratch,
        ):
            for count, (member, data) in enumerate(archive.stream_tar()):
                if limit and count == limit * ARCHIVE_MEMBERS_PER_EDGE:
                    return files
                if (name := _image_name(member)) in wanted and name not in files:
                    files[name] = File(
                        f"{archive.name}/{member}",
                        context.scratch_url,
                        size=len(data),
                        start=scratch.tell(),
                        end=scratch.tell() + len(data),
                    )
                    scratch.write(data)
    return {name: files.get(name) or _missing_image(name) for name in wanted}


def _missing_image(name: str) -> File:
    """Returns a file with the image's official path, and nothing to read."""
    return File(f"visualsem/images/{name[:2]}/{name}.jpg", url="")


def _image_name(path: str) -> str:
    """Returns the hash that names an image file, or "" for features and other files named by it."""
    return path.rpartition("/")[2].rpartition(".")[0] if looks_like_image(path) else ""
