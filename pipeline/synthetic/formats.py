"""The world as the files of VisualSem, Visual Genome, ConceptNet, CC3M and COCO."""

import gzip
import hashlib
import io
import json
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from random import Random

from pipeline.synthetic import world
from pipeline.synthetic.world import FIGURES, Figure, Scene
from schemas.io import storage

# An archive's name and its members. With no name, the files are loose even as downloaded.
Download = tuple[str, dict[str, bytes]]


def write_world(root: Path, images: int = 400, seed: int = 0, packed: bool = True) -> None:
    """`images` is the number in each of Visual Genome, CC3M and COCO."""
    random = Random(seed)
    scenes = [world.gathering(random) for _ in range(images)]
    shared = images // 4  # as in the real data, COCO has some of Visual Genome's images
    coco_scenes = scenes[:shared] + [world.side_by_side(random) for _ in range(images - shared)]
    sources = {
        "visualsem": _visualsem(random),
        "visual_genome": visual_genome(scenes, shared),
        "conceptnet": conceptnet(FIGURES),
        "cc3m": _cc3m(
            [world.portrait(random.choice(FIGURES), random) for _ in range(images)], packed
        ),
        "coco": coco(coco_scenes, Scene.captions),
    }
    write_sources(root, sources, packed)


def write_sources(root: Path, sources: Mapping[str, Iterator[Download]], packed: bool) -> None:
    for source, downloads in sources.items():
        for archive, members in downloads:
            files = {archive: pack(archive, members)} if archive and packed else members
            for name, data in files.items():
                storage.write_bytes(str(root / source / name), data, durable=False)


def pack(name: str, members: Mapping[str, bytes]) -> bytes:
    """A zip, gzip, tar or tgz, by the name's ending."""
    if name.endswith(".gz"):
        return gzip.compress(b"".join(members.values()))
    file = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, data in members.items():
                archive.writestr(member, data)
        return file.getvalue()
    with tarfile.open(fileobj=file, mode="w:gz" if name.endswith(".tgz") else "w") as tar:
        for member, data in members.items():
            header = tarfile.TarInfo(member)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return file.getvalue()


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def _visualsem(random: Random) -> Iterator[Download]:
    examples: dict[str, list[Figure]] = {thing.name: [thing, thing] for thing in FIGURES}
    for trait in (*world.SHAPES, *world.COLOURS):
        examples[trait] = random.sample([thing for thing in FIGURES if trait in thing], 2)
    ids = {name: f"bn:{number:08d}n" for number, name in enumerate(examples)}
    nodes, images = {}, dict[str, bytes]()
    glosses: list[object] = [{"available_languages": ["en", "fr"]}]
    for name, things in examples.items():
        jpegs = [world.portrait(thing, random).jpeg() for thing in things]
        hashes = [hashlib.sha1(jpeg).hexdigest() for jpeg in jpegs]
        images |= {f"images/{h[:2]}/{h}.jpg": jpeg for h, jpeg in zip(hashes, jpegs, strict=True)}
        english, lemma = [f"a {name} figure", f"the {name} one"], name.replace(" ", "_")
        nodes[ids[name]] = {"ms": f"WN:EN:{lemma}", "se": [lemma], "gl": english[:1], "ims": hashes}
        glosses.append({ids[name]: {"en": english, "fr": ["une forme"]}})
    tuples: dict[str, list[object]] = {}
    for number, thing in enumerate(FIGURES):
        tails = {"IsA": thing.shape, "HasProperty": thing.colour, "RelatedTo": thing.opposite.name}
        for offset, (relation, tail) in enumerate(tails.items()):
            link = {"s": ids[thing.name], "r": relation, "r_id": 3 * number + offset}
            tuples.setdefault(ids[tail], []).append(link)
    yield "", {"nodes.v2.json": _json(nodes), "tuples.v2.json": _json(tuples)}
    yield "glosses.v2.tgz", {"gloss_files/nodes.glosses.json": _json(glosses)}
    yield "images.tgz", images


def visual_genome(scenes: list[Scene], shared: int) -> Iterator[Download]:
    image_data, relationships, attributes = [], [], []
    folders: tuple[dict[str, bytes], ...] = ({}, {})
    for id, scene in enumerate(scenes, 1):
        path = f"{('VG_100K', 'VG_100K_2')[id % 2]}/{id}.jpg"
        folders[id % 2][path] = scene.jpeg()
        sizes = {"width": scene.side, "height": scene.side}
        ids = {"image_id": id, "coco_id": id if id <= shared else None, "flickr_id": None}
        image_data.append({**ids, **sizes, "url": f"https://example.org/{path}"})
        objects = [
            {"object_id": 10 * id + n, "name": placed.thing.shape, "synsets": [], **placed.box}
            for n, placed in enumerate(scene.things)
        ]
        links = [
            {"relationship_id": 10 * id + h, "predicate": predicate.upper(), "synsets": []}
            | {"subject": objects[h], "object": objects[t]}
            for h, predicate, t in scene.facts
        ]
        relationships.append({"image_id": id, "relationships": links})
        described = [
            item | {"attributes": [placed.thing.colour]}
            for item, placed in zip(objects, scene.things, strict=True)
        ]
        attributes.append({"image_id": id, "attributes": described})
    yield "images.zip", folders[0]
    yield "images2.zip", folders[1]
    yield "image_data.json.zip", {"image_data.json": _json(image_data)}
    yield "relationships.json.zip", {"relationships.json": _json(relationships)}
    yield "attributes.json.zip", {"attributes.json": _json(attributes)}
    yield "", {"relationship_alias.txt": b"near,next to\nunder,below\n"}


def assertion(relation: str, head: str, tail: str, weight: float = 1.0) -> str:
    """One line of ConceptNet, from its URIs."""
    details = json.dumps({"dataset": "/d/synthetic", "weight": weight})
    return f"/a/[/r/{relation}/,{head}/,{tail}/]\t/r/{relation}\t{head}\t{tail}\t{details}\n"


def conceptnet(things: list[Figure]) -> Iterator[Download]:
    def uri(text: str) -> str:
        return "/c/en/" + text.replace(" ", "_")

    lines = [assertion(r, uri(t.name) + "/n", uri(tail)) for t in things for r, tail in t.facts()]
    lines += [assertion("Synonym", uri(shape), "/c/fr/forme") for shape in world.SHAPES]
    lines += [assertion("FormOf", uri(shape + "s"), uri(shape)) for shape in world.SHAPES]
    name = "conceptnet-assertions-5.7.0.csv"
    yield f"{name}.gz", {name: "".join(sorted(lines)).encode()}


def _cc3m(scenes: list[Scene], packed: bool) -> Iterator[Download]:
    for shard in range(2):
        members, folder = {}, "" if packed else f"{shard:05d}/"
        for row, scene in enumerate(scenes[shard::2]):
            name, caption = f"{folder}{shard:05d}{row:04d}", scene.captions()[row % 3]
            members[f"{name}.jpg"] = scene.jpeg()
            members[f"{name}.json"] = _json({"caption": caption, "status": "success"})
            members[f"{name}.txt"] = caption.encode()
        yield f"{shard:05d}.tar", members


def coco(scenes: list[Scene], captions_of: Callable[[Scene], list[str]]) -> Iterator[Download]:
    """Of every twenty images one is in val2017, one in Karpathy's val and one in his test."""
    annotations, karpathy = {}, []
    for part in ("train2017", "val2017"):
        chosen = {id: s for id, s in enumerate(scenes, 1) if (id % 20 == 0) == (part == "val2017")}
        images = [{"id": id, "file_name": f"{id:012d}.jpg"} for id in chosen]
        captions = [
            {"id": 10 * id + n, "image_id": id, "caption": caption}
            for id, scene in chosen.items()
            for n, caption in enumerate(captions_of(scene))
        ]
        content = {"images": images, "annotations": captions}
        annotations[f"annotations/captions_{part}.json"] = _json(content)
        yield f"{part}.zip", {f"{part}/{id:012d}.jpg": scene.jpeg() for id, scene in chosen.items()}
    for id, scene in enumerate(scenes, 1):
        split = {0: "restval", 1: "val", 2: "test"}.get(id % 20, "train")
        folder = "train2014" if split == "train" else "val2014"
        names = {"filepath": folder, "filename": f"COCO_{folder}_{id:012d}.jpg"}
        sentences = [{"raw": caption} for caption in captions_of(scene)]
        karpathy.append({**names, "cocoid": id, "split": split, "sentences": sentences})
    yield "annotations_trainval2017.zip", annotations
    yield "caption_datasets.zip", {"dataset_coco.json": _json({"images": karpathy})}
