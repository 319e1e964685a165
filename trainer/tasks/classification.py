"""Image classification: class folders or ImageNet's archives, against names in templates."""

import re
from collections.abc import Iterator

from open_clip import OPENAI_IMAGENET_TEMPLATES, SIMPLE_IMAGENET_TEMPLATES

from schemas.errors import require
from schemas.files import File
from schemas.tables import SPLITS, Table
from trainer.matching import Matching, Result
from trainer.model.queries import Query
from trainer.tasks import imagenet
from trainer.tasks.metrics import Metric, mean
from trainer.tasks.task import Example, Skip, Task

NAME_COLUMNS = {"folder": ("folder", "class", "id", "wnid"), "name": ("name", "label", "text")}


class Classification(Task):
    default_split, unit = "val", "pictures"

    def read(self) -> Iterator[Example | Skip]:
        sources = self.sources
        self.name = f"classification/{sources.data.name}"
        by_split = self._pictures_by_split()
        files = by_split[self.split]
        is_flat = any(map(imagenet.is_flat, files))
        flat = imagenet.validation_classes(sources.data) if is_flat else {}
        labelled = [
            (f, flat.get(f.basename.partition(".")[0]) if flat else _folder(f)) for f in files
        ]
        folders = {
            _folder(f) for group in by_split.values() for f in group if not imagenet.is_flat(f)
        }
        self.classes = sorted(filter(None, {*folders, *flat.values()}))  # those of every split
        require(len(self.classes) > 1, f"{sources.images.url} holds fewer than two class folders.")
        self.prompts = self._prompts()
        numbers = {name: number for number, name in enumerate(self.classes)}
        for file, name in sorted(labelled, key=lambda item: item[0].name):
            if name:
                yield Example(file.name, (), file, numbers[name])
            else:
                yield Skip(file.name, "it has no class")

    def _pictures_by_split(self) -> dict[str, list[File]]:
        """Also settles the split: test stands in for a missing val, and none at all is "all"."""
        sources, self.split = self.sources, SPLITS.get(self.split, self.split)
        unneeded = "img_val|img_test" if self.split == "train" else "img_train|img_test"
        by_split: dict[str, list[File]] = {}
        for file in sources.pictures(lambda file: file, unneeded):
            by_split.setdefault(_split(file) or "all", []).append(file)
        if self.split == "all" and len(by_split) > 1:
            return {"all": [file for name in by_split if name != "all" for file in by_split[name]]}
        if by_split and self.split not in by_split:  # one split may be unpacked and another not
            for file in sources.pictures(
                lambda f: f if _split(f) == self.split else None, unneeded
            ):
                by_split.setdefault(self.split, []).append(file)
        if len(by_split) > 1:
            by_split.pop("all", None)  # stray pictures
        if self.split not in by_split and not sources.options.split:
            stand_ins = ["test", "all"] if self.split == "val" else ["all"]
            stand_ins += [SPLITS.get(sources.images.name.lower(), "all")]  # --data is one split
            self.split = next((split for split in stand_ins if split in by_split), self.split)
        require(
            self.split in by_split, f"{sources.images.url} holds no {self.split}/<class>/<picture>."
        )
        return by_split

    def _prompts(self) -> list[list[str]]:
        options, names = self.sources.options, imagenet.class_names()
        if options.class_names:
            rows = list(Table(File.at(options.class_names), NAME_COLUMNS, ("folder", "name")))
            for place, cells, fault in rows:
                require(
                    not fault and all(cells.values()),
                    f"{options.class_names}, {place}: {fault or 'a cell is empty'}.",
                )
            names = {row.cells["folder"]: row.cells["name"] for row in rows}
        for folder in self.classes:
            require(
                folder in names or not (options.class_names or re.fullmatch(r"n?\d+", folder)),
                f"the class folder {folder} needs a name in the table of --class-names.",
            )
        words = [names.get(folder, folder.replace("_", " ")) for folder in self.classes]
        if options.templates in ((), ("openai",)):
            presets = OPENAI_IMAGENET_TEMPLATES if options.templates else SIMPLE_IMAGENET_TEMPLATES
            return [[fill(word) for fill in presets] for word in words]
        for template in options.templates:
            require("{}" in template, f"the template '{template}' has no {{}} for the class.")
        return [[template.replace("{}", word) for template in options.templates] for word in words]

    def matchings(self) -> list[Matching]:
        queries = [Query(head=example.picture) for example in self.examples]
        candidates = [[Query(tail=prompt) for prompt in prompts] for prompts in self.prompts]
        return [Matching("classes", queries, candidates, [{e.label: 1.0} for e in self.examples])]

    def metrics(self, results: list[Result]) -> dict[str, Metric]:
        return {f"top{k}": mean(results[0].rank <= k) for k in (1, 5) if k < len(self.classes)}


def _folder(file: File) -> str | None:
    """The folder below the split's, or else the one that holds the picture."""
    *folders, _ = file.name.split("/")
    at = [place for place, name in enumerate(folders[:-1]) if name.lower() in SPLITS]
    if at:
        return folders[at[-1] + 1]
    return folders[-1] if len(folders) > 1 and folders[-1].lower() not in SPLITS else None


def _split(file: File) -> str | None:
    for folder in reversed(file.name.lower().split("/")[:-1]):
        if split := SPLITS.get(re.sub(r"^ilsvrc2012_img_|\.tar$", "", folder)):
            return split
    return "val" if imagenet.is_flat(file) else None


TASK = Classification
