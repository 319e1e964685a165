"""Image classification: class folders or ImageNet's archives, against names in templates."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from textwrap import shorten

from open_clip import OPENAI_IMAGENET_TEMPLATES, SIMPLE_IMAGENET_TEMPLATES

from schemas.errors import require
from schemas.io.files import File
from schemas.splits import parse_split
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import Query
from trainer.model.tokenizer import seen_tokens
from trainer.tasks import imagenet
from trainer.tasks.class_folders import place_images
from trainer.tasks.files import Skip
from trainer.tasks.metrics import Metric, mean
from trainer.tasks.task import Example, Task

LISTED_PER_FOLDER = 100
NAME_COLUMNS = {"folder": ("folder", "wnid", "class id"), "name": ("name", "label text")}


class Classification(Task):
    default_split, unit = "val", "images"

    def read(self) -> Iterator[Example | Skip]:
        sources, names = self.sources, self._class_names()
        self.name = f"classification/{sources.data.name}"
        self.split = parse_split(self.split) or self.split
        files = sources.all_images(lambda tar: imagenet.is_needed(tar, self.split))
        by_split, outside = place_images(files, sources.options.split, names or ())
        sources.passed_over += _by_folder(outside, "in no split's class folder")
        sizes = ", ".join(f"{len(group):,} in {name}" for name, group in by_split.items())
        sources.images.note(f"Images by split: {sizes}")
        labelled = self._choose_split(by_split)
        self.split = "val" if self.split == "dev" else self.split  # as results call it
        has_flat = any(imagenet.is_flat(file) for file, folder in labelled.items() if not folder)
        flat = imagenet.validation_classes(sources.data) if has_flat else {}
        folders = {name for group in by_split.values() for name in group.values()}
        self.classes = sorted(filter(None, {*folders, *flat.values()}))  # those of every split
        require(len(self.classes) > 1, f"{sources.images.url} holds fewer than two class folders.")
        own, others = set(labelled.values()), (g for g in by_split.values() if g is not labelled)
        require(
            len(own) > 1 or has_flat or any(own <= set(group.values()) for group in others),
            f"all images of {self.split} lie in {min(own, key=str)}/, which no other split has "
            "as a class. Sort them into class folders.",
        )
        sources.images.note(
            f"{len(self.classes):,} classes: {shorten(', '.join(self.classes), 200)}"
        )
        self.prompts = self._prompts(names or imagenet.class_names())
        numbers = {name: number for number, name in enumerate(self.classes)}
        for file, folder in labelled.items():
            if name := folder or flat.get(file.basename.partition(".")[0]):
                yield Example(file.name, (), file, numbers[name])
            else:
                yield Skip(file.name, "it has no class")

    def _choose_split(self, by_split: dict[str, dict[File, str | None]]) -> dict[File, str | None]:
        """Without --split, test stands in for a missing val, and --data may be one split itself."""
        sources = self.sources
        if self.split == "all":
            return {file: name for group in by_split.values() for file, name in group.items()}
        if self.split not in by_split and not sources.options.split:
            stand_ins = ["test", "all"] if self.split == "dev" else ["all"]
            stand_ins += [parse_split(sources.images.name.partition(".")[0]) or "all"]
            self.split = next((split for split in stand_ins if split in by_split), self.split)
        require(
            self.split in by_split, f"{sources.images.url} holds no {self.split}/<class>/<image>."
        )
        return by_split[self.split]

    def _class_names(self) -> dict[str, str]:
        """Those of --class-names, by folder."""
        if not (url := self.sources.options.class_names):
            return {}
        names: dict[str, str] = {}
        rows = self.sources.read_table(File.at(url), NAME_COLUMNS, list(NAME_COLUMNS))
        for place, cells, fault in rows:
            require(
                not fault and all(cells.values()), f"{url}, {place}: {fault or 'a cell is empty'}."
            )
            earlier = names.setdefault(cells["folder"], cells["name"])
            require(earlier == cells["name"], f"{url}, {place}: {cells['folder']} has two names.")
        require(names, f"{url} names no class.")
        return names

    def answer_in_words(self, label: int) -> str:
        return repr(self.prompts[label][0])

    def _prompts(self, names: dict[str, str]) -> list[list[str]]:
        options = self.sources.options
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

    def _twins(self) -> list[list[int]]:
        """For each class, all that have its prompts, in order."""
        groups, keys = defaultdict(list), [tuple(map(seen_tokens, own)) for own in self.prompts]
        for number, key in enumerate(keys):
            groups[key].append(number)
        return [groups[key] for key in keys]

    def matchings(self) -> list[Matching]:
        """Classes with the same prompts are right for each other's images, and so no rivals."""
        right = [dict.fromkeys(twins, 1.0) for twins in self._twins()]
        queries = [Query(head=example.image) for example in self.examples]
        candidates = [[Query(tail=prompt) for prompt in prompts] for prompts in self.prompts]
        return [Matching("classes", queries, candidates, [right[e.label] for e in self.examples])]

    def metrics(self, results: list[MatchResult]) -> dict[str, Metric]:
        """On all of ImageNet, the first of its two "missile" classes wins, as in open_clip."""
        rank, twins = results[0].rank, self._twins()
        if self.classes == list(imagenet.class_names()):
            rank = rank + [twins[e.label].index(e.label) for e in self.examples]
        return {f"top{k}": mean(rank <= k) for k in (1, 5) if k < len(self.classes)}


def _by_folder(files: list[File], reason: str) -> Iterator[Skip]:
    """One entry for a folder of many, such as a test set without labels."""
    for folder, group in groupby(files, lambda file: file.name.rpartition("/")[0]):
        if len(names := [file.name for file in group]) > LISTED_PER_FOLDER:
            yield Skip(f"{folder}/", f"its {len(names):,} images are {reason}")
        else:
            yield from (Skip(name, f"it is {reason}") for name in names)


TASK = Classification
