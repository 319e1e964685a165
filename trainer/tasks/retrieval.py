"""Image-text retrieval: Flickr30K and COCO with Karpathy's splits, or a user's table."""

from collections.abc import Iterator

import numpy as np

from schemas.errors import require
from schemas.files import File
from schemas.karpathy import COCO_FILE, FLICKR_FILE, read_karpathy
from schemas.picture_ids import COCO_PICTURE, NUMBERED_PICTURE
from schemas.tables import PICTURES_AND_TEXTS, TABLE, Table, split_named
from trainer.matching import Matching, Result
from trainer.model.queries import Query
from trainer.tasks.metrics import Metric, mean
from trainer.tasks.task import Example, Skip, Task, picture_of

OFFICIAL = {"coco": (COCO_FILE, COCO_PICTURE), "flickr30k": (FLICKR_FILE, NUMBERED_PICTURE)}


class Retrieval(Task):
    """An example is one caption with its picture."""

    default_split = "test"

    def read(self) -> Iterator[Example | Skip]:
        data, subset = self.sources.data, self.sources.options.subset
        names = [name for name in OFFICIAL if (subset or name).lower() == name]
        files = {name: file for name in names if (file := data.find(OFFICIAL[name][0]))}
        if len(files) > 1:  # they come in one zip, so the pictures decide
            has_coco = self.sources.images.find(COCO_PICTURE)
            require(
                not (has_coco and self.sources.images.find(r"[1-9]\d*\.jpg")),
                f"{data.url} holds both COCO and Flickr30K. Choose one with --subset.",
            )
            files.pop("flickr30k" if has_coco else "coco")
        for name, file in files.items():
            return self._karpathy(name, file)
        tables = [table for table in data.matching(TABLE) if table.basename != "results.csv"]
        require(
            self.sources.table or len(tables) == 1,
            f"{data.url} must hold Karpathy's dataset_flickr30k.json or dataset_coco.json (both "
            "are in caption_datasets.zip), or one table of pictures and texts, or be that table.",
        )
        return self._table(self.sources.table or tables[0])

    def _karpathy(self, name: str, file: File) -> Iterator[Example | Skip]:
        self.name = f"retrieval/{name}"
        self.need_split("train", "val", "test", "all")
        pictures = self.sources.numbered(OFFICIAL[name][1], name)
        for image in read_karpathy(file):
            if self.split in ("all", image.split.replace("restval", "train")):
                picture = pictures.get(image.number)
                for number, sentence in enumerate(image.sentences):
                    place = f"{file.name}, {image.filename}#{number}"
                    example = Example(place, (sentence.raw or "",), picture)
                    yield example if picture else Skip(place, "the picture is missing")

    def _table(self, file: File) -> Iterator[Example | Skip]:
        self.name = f"retrieval/{file.basename}"
        wanted = split_named(self.split) or self.split
        for line, cells, fault in Table(file, PICTURES_AND_TEXTS, required=("image", "text")):
            place = f"{file.name}, {line}"
            if "split" not in cells:
                self.split = "all"
            elif not (split := split_named(cells["split"])):
                fault = fault or f"its split '{cells['split']}' is not train, val or test"
            elif wanted not in ("all", split) and not fault:
                continue
            picture = fault or self.sources.finder.find(cells["image"])
            if isinstance(picture, str):
                yield Skip(place, picture)
            else:
                yield Example(place, (cells["text"],), picture)

    def _owners(self) -> tuple[list[File], np.ndarray]:
        """The distinct pictures, and each caption's number among them."""
        numbers: dict = {}
        owners = [numbers.setdefault(example.file, len(numbers)) for example in self.examples]
        return list(numbers), np.array(owners)

    def matchings(self) -> list[Matching]:
        files, owners = self._owners()
        images = [Query(head=picture_of(file)) for file in files]
        texts = [Query(tail=example.texts[0]) for example in self.examples]
        captions: list[dict[int, float]] = [{} for _ in files]
        for caption, owner in enumerate(owners):
            captions[owner][caption] = 1
        pictures = [{owner: 1.0} for owner in owners.tolist()]
        return [
            Matching("text to image", texts, [[image] for image in images], pictures, "gallery"),
            Matching("image to text", images, [[text] for text in texts], captions, "gallery"),
        ]

    def metrics(self, results: list[Result]) -> dict[str, Metric]:
        (by_text, by_image), owners = results, self._owners()[1]
        share = 1 / np.bincount(owners)[owners]  # so that a picture counts once
        return {
            **{f"image_to_text_r{k}": mean(by_image.rank[owners] <= k, share) for k in (1, 5, 10)},
            **{f"text_to_image_r{k}": mean(by_text.rank <= k) for k in (1, 5, 10)},
        }

    def size(self) -> str:
        return f"{len(self._owners()[0]):,} pictures, {len(self.examples):,} captions"


TASK = Retrieval
