"""Image-text retrieval on Flickr30K or COCO with Karpathy's splits, or on a user's table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schemas.errors import UserError, require
from schemas.io.files import File
from schemas.io.folders import depth
from schemas.io.images import looks_like_image
from schemas.io.karpathy import COCO_FILE, FLICKR_FILE, read_karpathy
from schemas.io.photo_sets import COCO, FLICKR
from schemas.io.tables import IMAGE_TEXT_COLUMNS, TABLE_NAME_PATTERN, Table
from schemas.splits import SPLITS, parse_split
from trainer.inference.matching import Matching, MatchResult, distinct
from trainer.model.queries import Query
from trainer.model.tokenizer import visible_tokens
from trainer.tasks.base import Example, MatchingTask
from trainer.tasks.metrics import Metrics, mean

# For each --subset, the pattern of its split file and its images.
SPLIT_FILES = {"coco": COCO_FILE, "flickr30k": FLICKR_FILE}
IMAGE_SETS = {"coco": COCO, "flickr30k": FLICKR}
REQUIRED_COLUMNS = ("image", "text")
RECALL_AT = (1, 5, 10)


class Gallery(NamedTuple):
    """The distinct images or the distinct captions of the examples."""

    queries: list[Query]
    numbers: list[int]  # for each example, its position among the queries

    @property
    def candidates(self) -> list[list[Query]]:
        return [[query] for query in self.queries]


class Retrieval(MatchingTask):
    """An example is one caption with its image."""

    default_split = "test"
    dev_name = "val"

    def read(self) -> Iterator[Example]:
        if subset := self._choose_subset():
            return self._read_karpathy(subset)
        return self._read_table(self.files.table or self._find_table())

    def _choose_subset(self) -> str | None:
        """Returns "coco" or "flickr30k" if --data holds Karpathy's file for it."""
        data = self.files.data
        asked = (self.options.subset or "").lower()
        require(asked in ("", *SPLIT_FILES), f"--subset {asked} is not one of: coco, flickr30k.")
        subsets = [
            name
            for name, pattern in SPLIT_FILES.items()
            if asked in ("", name) and data.matching(pattern)
        ]
        require(subsets or not asked, f"{data.url} holds no dataset_{asked}.json.")
        if len(subsets) > 1:  # both files come in one zip, so the images decide
            files = [*self.files.images.files, *self.files.images.members_of_tars()]
            subsets = [s for s in subsets if any(IMAGE_SETS[s].number(f.basename) for f in files)]
            require(
                len(subsets) == 1,
                f"{data.url} has the splits of both COCO and Flickr30K. Choose one with "
                "--subset, and give its --images.",
            )
        return subsets[0] if subsets else None

    def _read_karpathy(self, subset: str) -> Iterator[Example]:
        self.name = f"retrieval/{subset}"
        require(not self.options.columns, f"--columns would be ignored: {subset} is no table.")
        split = self.need_split(*SPLITS, "all")
        file = self.files.data.require_file("split", SPLIT_FILES[subset])
        entries = [
            entry
            for entry in read_karpathy(file)
            if split in ("all", parse_split(entry.split.replace("restval", "train")))
        ]
        images = self.files.public_images(IMAGE_SETS[subset], [entry.number for entry in entries])
        for entry in entries:
            for number, sentence in enumerate(entry.sentences):
                place = f"{file.name}, {entry.filename}#{number}"
                if image := images.get(entry.number):
                    yield Example(place, (sentence.raw or "",), image)
                else:
                    self.files.skip(place, "the image is missing")

    def _find_table(self) -> File:
        """Returns the one table nearest the top of --data whose header names images and texts."""
        data = self.files.data
        candidates = data.matching(TABLE_NAME_PATTERN)
        tables: list[File] = []
        others: list[File] = []
        for file in candidates:
            if tables and depth(file) > depth(tables[0]):
                break
            try:
                Table(file, IMAGE_TEXT_COLUMNS, REQUIRED_COLUMNS, self.options.columns)
                tables.append(file)
            except UserError:
                if len(candidates) == 1:  # its own error says more than the one below
                    raise
                others.append(file)
        if others:
            data.note(
                f"Not reading {len(others):,} files, such as {others[0].name}, that are not "
                "clearly tables of images and texts"
            )
        if table := data.choose(tables, "Give the table itself as --data."):
            return table
        raise UserError(
            f"{data.url} holds neither Karpathy's dataset_flickr30k.json or dataset_coco.json "
            "(both are in caption_datasets.zip), nor a table with the columns image and text."
        )

    def _read_table(self, file: File) -> Iterator[Example]:
        self.name = f"retrieval/{file.basename}"
        rows = self.files.read_table(file, IMAGE_TEXT_COLUMNS, REQUIRED_COLUMNS)
        if rows and "split" not in rows[0].cells:
            require(
                not self.options.split or self.split == "all",
                f"--split {self.options.split} would be ignored: {file.name} has no column split.",
            )
            self.split = "all"
        wanted = parse_split(self.split) or self.split
        images = self.files.named_images(row.cells["image"] for row in rows)
        for line, cells, fault in rows:
            split = parse_split(cells["split"]) if "split" in cells else "all"
            if split and wanted not in ("all", split):
                continue
            place = f"{file.name}, {line}"
            if fault:
                self.files.skip(place, fault)
            elif not split:
                self.files.skip(place, f"its split '{cells['split']}' is not train, val or test")
            elif looks_like_image(cells["text"]):
                self.files.skip(place, "its text is a file's name")
            elif isinstance(image := images[cells["image"]], File):
                yield Example(place, (cells["text"],), image)
            else:
                self.files.skip(place, image)  # it says why there is none

    def _galleries(self) -> tuple[Gallery, Gallery]:
        """Returns the images and the captions, told apart by their bytes and by their tokens."""
        examples = self.examples
        images = distinct([example.file and self.digests[example.file] for example in examples])
        texts = distinct([visible_tokens(example.texts[0]) for example in examples])
        return (
            Gallery([Query(head=examples[n].image) for n in images.firsts], images.numbers),
            Gallery([Query(tail=examples[n].texts[0]) for n in texts.firsts], texts.numbers),
        )

    def matchings(self) -> list[Matching]:
        images, texts = self._galleries()
        return [
            _retrieve("text to image", texts, images),
            _retrieve("image to text", images, texts),
        ]

    def training_matching(self) -> Matching:
        images, texts = self._galleries()
        queries = [texts.queries[number] for number in texts.numbers]
        right = [{number: 1.0} for number in images.numbers]
        return Matching("text to image", queries, images.candidates, right, "gallery")

    def metrics(self, results: list[MatchResult]) -> Metrics:
        images, texts = self._galleries()
        text_to_image = results[0].rank[texts.numbers]
        image_to_text = results[1].rank[images.numbers]
        # An image's captions share one count, so that each image counts once.
        files = distinct([example.file for example in self.examples]).numbers
        shares = 1 / np.bincount(files)[files]
        return {
            **{f"image_to_text_r{k}": mean(image_to_text <= k, shares) for k in RECALL_AT},
            **{f"text_to_image_r{k}": mean(text_to_image <= k) for k in RECALL_AT},
        }

    def size(self) -> str:
        images = {example.file for example in self.examples}
        return f"{len(images):,} images, {len(self.examples):,} captions"


def _retrieve(name: str, source: Gallery, target: Gallery) -> Matching:
    """Returns one direction of retrieval. A caption of several images is right for each."""
    right: list[dict[int, float]] = [{} for _ in source.queries]
    for query, candidate in zip(source.numbers, target.numbers, strict=True):
        right[query][candidate] = 1.0
    return Matching(name, source.queries, target.candidates, right, "gallery")


TASK = Retrieval
