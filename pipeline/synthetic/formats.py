"""Writes the world as the files of VisualSem, Visual Genome, ConceptNet, CC3M and COCO."""

import gzip
import hashlib
import io
import json
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random

from pipeline.synthetic import world
from pipeline.synthetic.world import FIGURES, Figure, Scene
from schemas.io import storage

# A data set's files: the members of each archive, by the archive's name.
Downloads = dict[str, dict[str, bytes]]
NO_ARCHIVE = ""  # the name for the files that are published on their own


def write_world(root: Path, images: int = 400, seed: int = 0, packed: bool = True) -> None:
    """Writes all five sources, with `images` images in each of Visual Genome, CC3M and COCO."""
    random = Random(seed)
    gatherings = [world.gathering(random) for _ in range(images)]
    shared = images // 4  # as in the real data, COCO has some of Visual Genome's images
    only_in_coco = [world.side_by_side(random) for _ in range(images - shared)]
    portraits = [world.portrait(random.choice(FIGURES), random) for _ in range(images)]
    write_source(root / "visualsem", visualsem(random), packed)
    write_source(root / "visual_genome", visual_genome(gatherings, shared), packed)
    write_source(root / "conceptnet", conceptnet(FIGURES), packed)
    write_source(root / "cc3m", cc3m(portraits, packed), packed)
    write_source(root / "coco", coco(gatherings[:shared] + only_in_coco, Scene.captions), packed)


def write_source(folder: Path, downloads: Downloads, packed: bool = True) -> None:
    """Writes one data set's archives or, if not `packed`, their members."""
    for archive, members in downloads.items():
        files = {archive: pack(archive, members)} if packed and archive != NO_ARCHIVE else members
        for name, data in files.items():
            storage.write_bytes(str(folder / name), data, durable=False)


def pack(name: str, members: Mapping[str, bytes]) -> bytes:
    """Returns a zip, gzip, tar or tgz of the members, according to the suffix of `name`."""
    if name.endswith(".gz"):
        return gzip.compress(b"".join(members.values()))
    file = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, data in members.items():
                archive.writestr(member, data)
    else:
        with tarfile.open(fileobj=file, mode="w:gz" if name.endswith(".tgz") else "w") as tar:
            for member, data in members.items():
                header = tarfile.TarInfo(member)
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))
    return file.getvalue()


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def visualsem(random: Random) -> Downloads:
    """Returns a graph with a node for each figure, shape and colour. Each node has two images."""
    examples = {figure.name: [figure, figure] for figure in FIGURES} | {
        trait: random.sample([figure for figure in FIGURES if trait in figure], 2)
        for trait in (*world.SHAPES, *world.COLOURS)
    }
    ids = {name: f"bn:{number:08d}n" for number, name in enumerate(examples)}

    nodes = {}
    images: dict[str, bytes] = {}
    glosses: list[object] = [{"available_languages": ["en", "fr"]}]
    for name, figures in examples.items():
        jpegs = [world.portrait(figure, random).jpeg() for figure in figures]
        hashes = [hashlib.sha1(jpeg).hexdigest() for jpeg in jpegs]
        images |= {f"images/{h[:2]}/{h}.jpg": jpeg for h, jpeg in zip(hashes, jpegs, strict=True)}
        lemma = name.replace(" ", "_")
        english = [f"a {name} figure", f"the {name} one"]
        nodes[ids[name]] = {"ms": f"WN:EN:{lemma}", "se": [lemma], "gl": english[:1], "ims": hashes}
        glosses.append({ids[name]: {"en": english, "fr": ["une forme"]}})

    edges = [
        (figure.name, relation, tail)
        for figure in FIGURES
        for relation, tail in (
            ("IsA", figure.shape),
            ("HasProperty", figure.colour),
            ("RelatedTo", figure.opposite.name),
        )
    ]
    edges_by_tail: dict[str, list[object]] = {}
    for id, (head, relation, tail) in enumerate(edges):
        edges_by_tail.setdefault(ids[tail], []).append({"s": ids[head], "r": relation, "r_id": id})
    return {
        NO_ARCHIVE: {"nodes.v2.json": _json(nodes), "tuples.v2.json": _json(edges_by_tail)},
        "glosses.v2.tgz": {"gloss_files/nodes.glosses.json": _json(glosses)},
        "images.tgz": images,
    }


def visual_genome(scenes: list[Scene], shared: int) -> Downloads:
    """Returns a photo for each scene, with ids from 1. The first `shared` have COCO ids too."""
    image_data, relationships, attributes = [], [], []
    archives: Downloads = {"images.zip": {}, "images2.zip": {}}
    for id, scene in enumerate(scenes, 1):
        archive, folder = ("images2.zip", "VG_100K_2") if id % 2 else ("images.zip", "VG_100K")
        archives[archive][f"{folder}/{id}.jpg"] = scene.jpeg()
        image_data.append(
            {
                "image_id": id,
                "coco_id": id if id <= shared else None,
                "flickr_id": None,
                "width": scene.side,
                "height": scene.side,
                "url": f"https://example.org/{folder}/{id}.jpg",
            }
        )
        objects = [
            {"object_id": 10 * id + n, "name": placed.figure.shape, "synsets": [], **placed.box}
            for n, placed in enumerate(scene.placed)
        ]
        facts = [
            {
                "relationship_id": 10 * id + head,
                "predicate": predicate.upper(),
                "synsets": [],
                "subject": objects[head],
                "object": objects[tail],
            }
            for head, predicate, tail in scene.facts
        ]
        relationships.append({"image_id": id, "relationships": facts})
        coloured = [
            item | {"attributes": [figure.colour]}
            for item, figure in zip(objects, scene.figures, strict=True)
        ]
        attributes.append({"image_id": id, "attributes": coloured})
    return {
        **archives,
        "image_data.json.zip": {"image_data.json": _json(image_data)},
        "relationships.json.zip": {"relationships.json": _json(relationships)},
        "attributes.json.zip": {"attributes.json": _json(attributes)},
        NO_ARCHIVE: {"relationship_alias.txt": b"near,next to\nunder,below\n"},
    }


def assertion(relation: str, head: str, tail: str, weight: float = 1.0) -> str:
    """Returns one line of ConceptNet. `head` and `tail` are URIs, such as /c/en/red."""
    details = json.dumps({"dataset": "/d/synthetic", "weight": weight})
    return f"/a/[/r/{relation}/,{head}/,{tail}/]\t/r/{relation}\t{head}\t{tail}\t{details}\n"


def conceptnet(figures: list[Figure]) -> Downloads:
    """Returns the figures' facts, and some lines that a build leaves out."""

    def uri(text: str) -> str:
        return "/c/en/" + text.replace(" ", "_")

    lines = [
        assertion(relation, uri(figure.name) + "/n", uri(tail))
        for figure in figures
        for relation, tail in figure.facts().items()
    ]
    lines += [assertion("Synonym", uri(shape), "/c/fr/forme") for shape in world.SHAPES]
    lines += [assertion("FormOf", uri(shape + "s"), uri(shape)) for shape in world.SHAPES]
    name = "conceptnet-assertions-5.7.0.csv"
    return {f"{name}.gz": {name: "".join(sorted(lines)).encode()}}


def cc3m(scenes: list[Scene], packed: bool) -> Downloads:
    """Returns two input shards as img2dataset writes them: tars if `packed`, or else folders."""
    downloads: Downloads = {}
    for shard in range(2):
        folder = "" if packed else f"{shard:05d}/"
        members = downloads[f"{shard:05d}.tar"] = {}
        for row, scene in enumerate(scenes[shard::2]):
            key = f"{folder}{shard:05d}{row:04d}"
            caption = scene.captions()[row % 3]
            members |= {
                f"{key}.jpg": scene.jpeg(),
                f"{key}.json": _json({"caption": caption, "status": "success"}),
                f"{key}.txt": caption.encode(),
            }
    return downloads


def coco(scenes: list[Scene], captions_of: Callable[[Scene], list[str]]) -> Downloads:
    """Returns the 2017 files and Karpathy's, with image ids from 1.

    Of every twenty images, one is in val2017, one in Karpathy's val and one in his test split.
    """
    archives, annotations = {}, {}
    for subset, is_val in (("train2017", False), ("val2017", True)):
        chosen = {id: scene for id, scene in enumerate(scenes, 1) if (id % 20 == 0) == is_val}
        archives[f"{subset}.zip"] = {
            f"{subset}/{id:012d}.jpg": scene.jpeg() for id, scene in chosen.items()
        }
        annotations[f"annotations/captions_{subset}.json"] = _json(
            {
                "images": [{"id": id, "file_name": f"{id:012d}.jpg"} for id in chosen],
                "annotations": [
                    {"id": 10 * id + n, "image_id": id, "caption": caption}
                    for id, scene in chosen.items()
                    for n, caption in enumerate(captions_of(scene))
                ],
            }
        )
    karpathy = []
    for id, scene in enumerate(scenes, 1):
        split = {0: "restval", 1: "val", 2: "test"}.get(id % 20, "train")
        folder = "train2014" if split == "train" else "val2014"
        karpathy.append(
            {
                "filepath": folder,
                "filename": f"COCO_{folder}_{id:012d}.jpg",
                "cocoid": id,
                "split": split,
                "sentences": [{"raw": caption} for caption in captions_of(scene)],
            }
        )
    return {
        **archives,
        "annotations_trainval2017.zip": annotations,
        "caption_datasets.zip": {"dataset_coco.json": _json({"images": karpathy})},
    }
