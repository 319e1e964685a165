"""VisualSem: each end of a triplet has its English glosses and one of its pictures."""

import re
from collections.abc import Iterator
from functools import cache

import polars as pl
from msgspec import Raw, Struct

from pipeline.graphs import clean_edges, plan_graph, without_entities
from pipeline.hold_out import digests_of_possible_twins, texts_frame, with_split
from pipeline.inputs import Inputs
from pipeline.ledger import MAX_TEXT_LENGTH
from pipeline.tasks import Planning, Task
from schemas import storage
from schemas.archives import TAR
from schemas.errors import require
from schemas.files import File, parse_item, parse_json
from schemas.folders import Folder
from schemas.hashing import mix, stable_hash
from schemas.pictures import looks_like_image
from schemas.records import Entity
from schemas.relations import VISUALSEM

MEMBERS_A_TRIAL_EDGE = 50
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


def locate(inputs: Inputs) -> list[File]:
    folder = inputs["visualsem"]
    nodes = folder.need("nodes.v2.json", r"nodes\.v2\.json", r"nodes\.json")
    name = f"tuples{_version(nodes)}.json"
    require(
        folder.matching("|".join([*IMAGES_ARCHIVE, r".*\.jpg"])),
        f"{folder.url} holds no pictures: add images.tgz, packed or unpacked.",
    )
    return [nodes, folder.need(f"{name} to go with {nodes.basename}", re.escape(name))]


def _version(nodes: File) -> str:
    """The files of one release are never mixed with those of the other."""
    return ".v2" if ".v2" in nodes.basename.lower() else ""


def plan(planning: Planning, located: list[File]) -> Iterator[Task]:
    folder, seed = planning.inputs["visualsem"], planning.settings.seed
    nodes_file, tuples_file = located
    nodes = _read_nodes(nodes_file, planning)
    edges, numbered = clean_edges(_read_edges(tuples_file, nodes, planning), planning)
    glosses = _read_glosses(folder, _version(nodes_file), planning)

    connected = sorted({*edges["head"], *edges["tail"]})
    allowed = {id: nodes[id].ims for id in connected}
    if (excluded := planning.inputs.excluded).paths:
        allowed = {
            id: [name for name in names if not excluded.covers(_missing(name))]
            for id, names in allowed.items()
        }
    drawn = {
        id: min(names, key=lambda name: stable_hash(seed, id, name))
        for id, names in allowed.items()
        if names
    }
    files = _find_pictures(folder, set(drawn.values()), planning)
    pictures = {id: files[name] for id, name in drawn.items() if name in files}

    @cache
    def entity(id: str) -> Entity:
        texts = [" ".join(text.split()) for text in [*glosses.get(id, ()), *nodes[id].gl]]
        texts = [text for text in dict.fromkeys(texts) if 0 < len(text) <= MAX_TEXT_LENGTH]
        return Entity(id, tuple(texts or _lemma(nodes[id])))

    unseen = [id for id in connected if id not in drawn and not entity(id).texts]
    edges = without_entities(edges, unseen, planning)
    texts = texts_frame({id: entity(id).texts for id in connected})
    digests = digests_of_possible_twins(pictures)
    edges = with_split(edges, numbered, texts, digests, planning)

    blank = [id for id in drawn if id not in pictures and not entity(id).texts]
    pictures |= {id: _missing(drawn[id]) for id in blank}
    chosen = _draw_edges(edges, planning.settings.triplets_per_node, seed)
    planning.ledger.leave_out("not_drawn", len(edges) - len(chosen))
    return plan_graph("visualsem", edges, chosen, entity, pictures, planning)


def _lemma(node: Node) -> list[str]:
    """What stands in for a node's glosses when it has none."""
    *prefix, lemma = node.ms.split(":", 2)
    return [lemma.replace("_", " ")] if prefix[1:] == ["EN"] and lemma else []


def _read_nodes(file: File, planning: Planning) -> dict[str, Node]:
    nodes = {}
    for id, raw in file.read_json(dict[str, Raw]).items():
        node = parse_item(raw, Node)
        if node and (node.ims or _lemma(node) or any(map(str.strip, node.gl))):
            nodes[id] = node
        else:
            planning.ledger.reject(file.name, id, "node_malformed", rows=0)
    return nodes


def _read_edges(file: File, nodes: dict[str, Node], planning: Planning) -> pl.DataFrame:
    rows, ledger = [], planning.ledger
    for tail, items in file.read_json(dict[str, list[Raw]]).items():
        ledger.read += len(items)
        for position, raw in enumerate(items):
            if (item := parse_item(raw, Tuple)) is None:
                ledger.reject(file.name, f"{tail}[{position}]", "tuple_malformed")
            elif item.r not in VISUALSEM:
                ledger.leave_out("other_relation")
            elif item.s not in nodes or tail not in nodes:
                ledger.reject(file.name, f"{tail}[{position}]", "node_unknown")
            else:
                rows.append((item.s, VISUALSEM[item.r], tail))
    return pl.DataFrame(rows, EDGE_COLUMNS, orient="row").with_columns(weight=1.0)


def _read_glosses(folder: Folder, version: str, planning: Planning) -> dict[str, list[str]]:
    """The archive first: both releases unpack their glosses under one name."""
    file = folder.find(f"glosses{re.escape(version)}{TAR}", r"nodes\.glosses\.json")
    if file and file.name.lower().endswith(".json"):
        data = file.read()
    elif file:
        found = [data for name, data in file.stream_tar() if name.endswith("nodes.glosses.json")]
        require(found, f"{file.name} holds no nodes.glosses.json.")
        data = found[0]
    else:
        planning.ledger.notes.append("No glosses.v2.tgz: only the nodes' own glosses are used.")
        return {}
    glosses = {}
    for item in parse_json(file.name, data, list[dict[str, Raw]]):
        for id, raw in item.items():
            if found_glosses := parse_item(raw, Glosses):
                glosses[id] = found_glosses.en
            elif id != "available_languages":
                planning.ledger.reject(file.name, id, "glosses_malformed", rows=0)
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


def _find_pictures(folder: Folder, wanted: set[str], planning: Planning) -> dict[str, File]:
    """Takes what is unpacked, and stages the rest: a compressed tar cannot seek."""
    files: dict[str, File] = {}
    has_archive = bool(folder.matching("|".join(IMAGES_ARCHIVE)))
    for file in folder.files:
        if (name := _stem(file.name)) in wanted:
            if file.name.endswith(f"/images/{name[:2]}/{file.basename}"):  # the official place
                files[name] = file
            elif not has_archive:
                files.setdefault(name, file)
    # A trial does not wait for 31 GB: nodes whose picture comes later go without.
    limit = planning.settings.limit and planning.settings.limit * MEMBERS_A_TRIAL_EDGE
    cut_short = False
    if len(files) < len(wanted) and (archive := folder.find(*IMAGES_ARCHIVE)):
        with (
            storage.committed(planning.scratch_url, durable=False) as draft,
            draft.open("wb") as staged,
        ):
            for count, (member, data) in enumerate(archive.stream_tar()):
                if cut_short := count == limit:
                    break
                if (name := _stem(member)) in wanted and name not in files:
                    span = staged.tell(), staged.tell() + len(data)
                    path = f"{archive.name}/{member}"
                    files[name] = File(path, planning.scratch_url, len(data), *span)
                    staged.write(data)
    return files if cut_short else {name: files.get(name) or _missing(name) for name in wanted}


def _missing(name: str) -> File:
    return File(f"visualsem/images/{name[:2]}/{name}.jpg", url="")


def _stem(path: str) -> str:
    """The hash in an image's name. Features and other files may be named by it too."""
    return path.rpartition("/")[2].rpartition(".")[0] if looks_like_image(path) else ""
