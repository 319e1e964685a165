"""Image-text retrieval: Flickr30K and COCO with Karpathy's splits, or a user's table."""

from collections.abc import Iterator

import numpy as np

from schemas.errors import UserError, require
from schemas.io.files import File
from schemas.io.folders import depth
from schemas.io.images import looks_like_image
from schemas.io.karpathy import COCO_FILE, FLICKR_FILE, read_karpathy
from schemas.io.photo_sets import COCO, FLICKR
from schemas.io.tables import IMAGES_AND_TEXTS, TABLE, Table
from schemas.splits import parse_split
from trainer.inference.matching import Matching, MatchResult, distinct
from trainer.model.queries import Query
from trainer.model.tokenizer import seen_tokens
from trainer.tasks.files import Skip
from trainer.tasks.metrics import Metric, mean
from trainer.tasks.task import Example, Task

OFFICIAL = {"coco": (COCO_FILE, COCO), "flickr30k": (FLICKR_FILE, FLICKR)}
REQUIRED = ("image", "text")


class Retrieval(Task):
    """An example is one caption with its image."""

    default_split = "test"

    def read(self) -> Iterator[Example | Skip]:
        sources, subset = self.sources, (self.sources.options.subset or "").lower()
        require(subset in ("", *OFFICIAL), f"--subset {subset} is not one of: coco, flickr30k.")
        names = [name for name in OFFICIAL if subset in ("", name)]
        names = [name for name in names if sources.data.matching(OFFICIAL[name][0])]
        if len(names) > 1:  # they come in one zip, so the photos decide
            files = [*sources.images.files, *sources.images.in_tars()]
            names = [n for n in names if any(OFFICIAL[n][1].number(f.basename) for f in files)]
            require(
                len(names) == 1,
                f"{sources.data.url} has the splits of both COCO and Flickr30K. Choose one with "
                "--subset, and give its --images.",
            )
        require(names or not subset, f"{sources.data.url} holds no dataset_{subset}.json.")
        return (
            self._karpathy(names[0]) if names else self._table(sources.table or self._find_table())
        )

    def _find_table(self) -> File:
        """The one table in --data whose header names images and texts."""
        data, tables, others = self.sources.data, list[File](), list[str]()
        for file in (candidates := data.matching(TABLE)):
            if tables and depth(file) > depth(tables[0]):
                break
            try:
                Table(file, IMAGES_AND_TEXTS, REQUIRED, self.sources.options.columns)
                tables.append(file)
            except UserError:
                if len(candidates) == 1:
                    raise
                others.append(file.name)
        if others:
            data.note(
                f"Not reading {len(others):,} files, such as {others[0]}, that are not clearly "
                "tables of images and texts"
            )
        require(
            tables,
            f"{data.url} holds neither Karpathy's dataset_flickr30k.json or dataset_coco.json "
            "(both are in caption_datasets.zip), nor a table with the columns image and text.",
        )
        return data.choose(tables, "Give the table itself as --data.") or tables[0]

    def _karpathy(self, name: str) -> Iterator[Example | Skip]:
        (pattern, photo_set), self.name = OFFICIAL[name], f"retrieval/{name}"
        require(
            not self.sources.options.columns, f"--columns would be ignored: {name} is no table."
        )
        self.need_split("train", "val", "test", "all")
        file = self.sources.data.need("split", pattern)
        images = [
            image
            for image in read_karpathy(file)
            if self.split in ("all", image.split.replace("restval", "train"))
        ]
        photos = self.sources.photos(photo_set, [image.number for image in images])
        for image in images:
            photo = photos.get(image.number)
            for number, sentence in enumerate(image.sentences):
                place = f"{file.name}, {image.filename}#{number}"
                example = Example(place, (sentence.raw or "",), photo)
                yield example if photo else Skip(place, "the image is missing")

    def _table(self, file: File) -> Iterator[Example | Skip]:
        self.name, asked = f"retrieval/{file.basename}", self.sources.options.split
        rows = self.sources.read_table(file, IMAGES_AND_TEXTS, REQUIRED)
        if rows and "split" not in rows[0].cells:
            require(
                (asked or "all").lower() == "all",
                f"--split {asked} would be ignored: {file.name} has no column split.",
            )
            self.split = "all"
        wanted = parse_split(self.split) or self.split
        photos = self.sources.named_images(row.cells["image"] for row in rows)
        for line, cells, fault in rows:
            split = parse_split(cells["split"]) if "split" in cells else "all"
            if not split:
                fault = fault or f"its split '{cells['split']}' is not train, val or test"
            if looks_like_image(cells["text"]):
                fault = fault or "its text is a file's name"
            photo = fault or photos[cells["image"]]
            if not split or wanted in ("all", split):
                place = f"{file.name}, {line}"
                if isinstance(photo, str):
                    yield Skip(place, photo)
                else:
                    yield Example(place, (cells["text"],), photo)

    def _distinct(self) -> tuple[list[Query], list[int], list[Query], list[int]]:
        """The distinct images with each example's number among them, and the same for captions.

        They are told apart as the model does: by their bytes and their tokens.
        """
        examples = self.examples
        firsts, image_of = distinct([e.file and self.digests[e.file] for e in examples])
        images = [Query(head=examples[first].image) for first in firsts]
        firsts, text_of = distinct([seen_tokens(example.texts[0]) for example in examples])
        return images, image_of, [Query(tail=examples[n].texts[0]) for n in firsts], text_of

    def matchings(self) -> list[Matching]:
        """A caption that several images have is right for each of them."""
        images, image_of, texts, text_of = self._distinct()
        right_images, right_texts = ([dict[int, float]() for _ in side] for side in (texts, images))
        for image, text in zip(image_of, text_of, strict=True):
            right_images[text][image] = right_texts[image][text] = 1.0
        return [
            Matching("text to image", texts, [[x] for x in images], right_images, "gallery"),
            Matching("image to text", images, [[x] for x in texts], right_texts, "gallery"),
        ]

    def training_matching(self) -> Matching:
        images, image_of, texts, text_of = self._distinct()
        queries, right = [texts[text] for text in text_of], [{image: 1.0} for image in image_of]
        return Matching("text to image", queries, [[x] for x in images], right, "gallery")

    def metrics(self, results: list[MatchResult]) -> dict[str, Metric]:
        (by_text, by_image), (_, image_of, _, text_of) = results, self._distinct()
        owners = distinct([example.file for example in self.examples])[1]
        share = 1 / np.bincount(owners)[owners]  # so that an image counts once
        return {
            **{
                f"image_to_text_r{k}": mean(by_image.rank[image_of] <= k, share) for k in (1, 5, 10)
            },
            **{f"text_to_image_r{k}": mean(by_text.rank[text_of] <= k) for k in (1, 5, 10)},
        }

    def size(self) -> str:
        photos = len({example.file for example in self.examples})
        return f"{photos:,} images, {len(self.examples):,} captions"


TASK = Retrieval
