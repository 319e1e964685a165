"""Large inputs for benchmarks: real sample images repeated, and synthetic annotations."""

import json
import os
import random
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from isal import igzip
from measure import real_data

from schemas.relations import VISUAL_GENOME, VISUALSEM

# ConceptNet 5.7: all lines, and the English-English ones of each kind of relation.
CONCEPTNET_LINES = 34_074_917
ENGLISH = {"RelatedTo": 1_956_018, "IsA": 233_790, "HasContext": 232_935, "FormOf": 749_015}
ENGLISH |= dict.fromkeys(["Antonym", "AtLocation", "CapableOf", "Causes", "UsedFor"], 28_700)
ENGLISH |= dict.fromkeys(["HasSubevent", "PartOf", "HasProperty", "ReceivesAction"], 26_900)
LANGUAGES = ("fr", "fr", "fr", "it", "de", "es", "ru", "pt", "ja", "nl", "fi", "la", "zh")


def cached(folder: Path, make: Callable[[Path], object]) -> Path:
    if not (folder / ".made").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / ".made").touch()
    return folder


def _words(count: int, generator: random.Random) -> list[str]:
    return [
        "".join(generator.choices("etaoinshrdlucmfwyp", k=generator.randint(4, 12)))
        for _ in range(count)
    ]


def _place(images: Iterable[tuple[str, Path]], folder: Path, archive: str | None) -> None:
    """Loose images are hard links to one copy of each original, so that they take no room."""
    folder.mkdir(parents=True, exist_ok=True)
    if archive and archive.endswith(".zip"):
        with zipfile.ZipFile(folder / archive, "w") as packed:
            for name, original in images:
                packed.write(original, name)
    elif archive:
        with tarfile.open(folder / archive, "w", dereference=True) as tar:
            for name, original in images:
                tar.add(original, name)
    else:
        copies: dict[Path, Path] = {}
        for number, (name, original) in enumerate(images):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if original in copies and number % 50_000:  # a file takes only so many links
                os.link(copies[original], folder / name)
            else:
                copies[original] = Path(shutil.copyfile(original, folder / name))


def coco(root: Path, count: int, packed: bool = False) -> None:
    originals = sorted(real_data().glob("coco/*2017/*.jpg"))
    names = ((f"train2017/{id:012d}.jpg", originals[id % len(originals)]) for id in range(count))
    _place(names, root / "coco", "train2017.zip" if packed else None)
    captions = [
        {
            "image_id": id,
            "id": 5 * id + n,
            "caption": f"Caption {n} of image {id}, of the usual length.",
        }
        for id in range(count)
        for n in range(5)
    ]
    content = {"images": [{"id": id} for id in range(count)], "annotations": captions}
    (root / "coco/captions_train2017.json").write_text(json.dumps(content))


def cc3m(root: Path, count: int, per_tar: int = 1000) -> None:
    originals = sorted(real_data().glob("coco/*2017/*.jpg"))
    (root / "caption").write_text("a caption of the usual length , in lower case .")
    for start in range(0, count, per_tar):
        members = [
            member
            for id in range(start, min(start + per_tar, count))
            for member in (
                (f"{id:09d}.jpg", originals[id % len(originals)]),
                (f"{id:09d}.txt", root / "caption"),
            )
        ]
        _place(members, root / "cc3m", f"cc3m-train-{start // per_tar:04d}.tar")


def visual_genome(root: Path, count: int, links: int | None = None) -> None:
    """The sample's photos and boxes under new ids.

    With `links`, each has so many relationships, and the attributes of an official record.
    """
    sample, folder = real_data() / "visual_genome", root / "visual_genome"
    scenes = json.loads((sample / "relationships.json").read_text())
    photos = {int(path.stem): path for path in sample.glob("VG_100K*/*.jpg")}
    chosen = [scenes[id % len(scenes)] for id in range(count)]
    _place(
        ((f"VG_100K/{id}.jpg", photos[s["image_id"]]) for id, s in enumerate(chosen)), folder, None
    )
    shutil.copy(sample / "relationship_alias.txt", folder)
    (folder / "image_data.json").write_text(json.dumps([{"image_id": id} for id in range(count)]))
    generator = random.Random(0)
    official = [link for scene in scenes[:5] for link in scene["relationships"]]
    with (folder / "relationships.json").open("w") as file:
        for id, scene in enumerate(chosen):
            found = scene["relationships"]
            if links:
                found = generator.sample(official, links)
                found = [link | {"predicate": generator.choice(VISUAL_GENOME)} for link in found]
            file.write(", " if id else "[")
            file.write(json.dumps({"image_id": id, "relationships": found}))
        file.write("]")
    if links:
        described = json.loads(min(sample.rglob("attributes.json")).read_text())
        rows = [described[id % len(described)] | {"image_id": id} for id in range(count)]
        (folder / "attributes.json").write_text(json.dumps(rows))


def conceptnet(root: Path, lines: int = CONCEPTNET_LINES) -> None:
    """Sorted as the real file is, with its line length and its share of English."""
    generator, scale = random.Random(0), lines / CONCEPTNET_LINES
    words = _words(round(900_000 * scale), generator)
    foreign = (CONCEPTNET_LINES - sum(ENGLISH.values())) / len(ENGLISH)
    (root / "conceptnet").mkdir()
    with igzip.open(root / "conceptnet/conceptnet-assertions-5.7.0.csv.gz", "wt", 3) as file:
        for relation, english in sorted(ENGLISH.items()):
            counts = {"en": english} | {
                x: foreign * LANGUAGES.count(x) / len(LANGUAGES) for x in LANGUAGES
            }
            for language, count in sorted(counts.items()):
                details = (
                    f'{{"dataset": "/d/wiktionary/{language}", "license": "cc:by-sa/4.0", '
                    f'"sources": [{{"contributor": "/s/resource/wiktionary/{language}", '
                    '"process": "/s/process/wikiparsec/2"}], "weight": 1.0}'
                )
                heads = sorted(generator.choices(words, k=round(count * scale)))
                for number, word in enumerate(heads):
                    other = "en" if number % 3 == 0 else language
                    head = f"/c/{language}/{word}/n"
                    tail = f"/c/{other}/{words[int(len(words) * generator.random() ** 3)]}"
                    uri = f"/a/[/r/{relation}/,{head}/,{tail}/]"
                    file.write(f"{uri}\t/r/{relation}\t{head}\t{tail}\t{details}\n")


def visualsem(root: Path, count: int) -> None:
    """As in the real one, a node has 16 tuples, 15 glosses and 10 images."""
    generator, folder = random.Random(0), root / "visualsem"
    words, original = _words(5000, generator), min(real_data().glob("coco/val2014/*.jpg"))
    ids = [f"bn:{number:08d}n" for number in range(count)]
    hashes = [[f"{generator.getrandbits(160):040x}" for _ in range(10)] for _ in ids]
    _place(((f"images/{h[:2]}/{h}.jpg", original) for names in hashes for h in names), folder, None)

    def glosses(number: int) -> list[str]:
        return [" ".join(generator.choices(words, k=12)) for _ in range(number)]

    def link() -> dict[str, str]:
        relation = "RelatedTo" if generator.random() < 0.8 else generator.choice(list(VISUALSEM))
        return {"s": ids[int(count * generator.random() ** 2)], "r": relation}

    files = {
        "nodes.v2.json": {
            id: {"gl": glosses(3), "ims": h} for id, h in zip(ids, hashes, strict=True)
        },
        "tuples.v2.json": {id: [link() for _ in range(16)] for id in ids},
        "nodes.glosses.json": [{id: {"en": glosses(3), "fr": glosses(12)}} for id in ids],
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
