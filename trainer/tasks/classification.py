"""Image classification on class folders or ImageNet's archives, by class names in prompts."""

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
from trainer.model.tokenizer import visible_tokens
from trainer.tasks import imagenet
from trainer.tasks.base import Example, MatchingTask
from trainer.tasks.class_folders import Labels, find_class_folders
from trainer.tasks.metrics import Metrics, mean

LISTED_PER_FOLDER = 100
# The headings that the table of --class-names may have.
NAME_COLUMNS = {"folder": ("folder", "wnid", "class id"), "name": ("name", "label text")}


class Classification(MatchingTask):
    """An example's label is a position in `classes`, the sorted class folders of every split."""

    default_split = "dev"
    dev_name = "val"
    unit = "images"

    def read(self) -> Iterator[Example]:
        self.name = f"classification/{self.files.data.name}"
        names = self._read_class_names()
        asked = parse_split(self.split) or self.split
        images = self.files.all_images(lambda tar: imagenet.is_needed(tar, asked))
        by_split, outside = find_class_folders(images, self.options.split, names)
        self._pass_over(outside)
        sizes = ", ".join(f"{len(labels):,} in {name}" for name, labels in by_split.items())
        self.files.images.note(f"Images by split: {sizes}")
        labels = self._choose_split(asked, by_split)

        # ImageNet's dev images come in one flat folder, with their classes in another file.
        has_flat = any(imagenet.is_flat(file) for file, folder in labels.items() if not folder)
        flat_classes = imagenet.validation_classes(self.files.data) if has_flat else {}
        folders = {folder for split in by_split.values() for folder in split.values() if folder}
        self.classes = sorted(folders.union(filter(None, flat_classes.values())))
        self._check_classes(labels, by_split, has_flat)
        self.prompts = self._make_prompts(names or imagenet.class_names())

        numbers = {name: number for number, name in enumerate(self.classes)}
        for file, folder in labels.items():
            if name := folder or flat_classes.get(file.basename.partition(".")[0]):
                label = numbers[name]
                yield Example(
                    file.name, file=file, label=label, label_in_words=self.prompts[label][0]
                )
            else:
                self.files.skip(file.name, "it has no class")

    def _read_class_names(self) -> dict[str, str]:
        """Returns the names that --class-names gives, by folder."""
        names: dict[str, str] = {}
        if url := self.options.class_names:
            rows = self.files.read_table(File.at(url), NAME_COLUMNS, list(NAME_COLUMNS))
            require(rows, f"{url} names no class.")
            for line, cells, fault in rows:
                place = f"{url}, {line}"
                require(
                    not fault and all(cells.values()), f"{place}: {fault or 'a cell is empty'}."
                )
                earlier = names.setdefault(cells["folder"], cells["name"])
                require(earlier == cells["name"], f"{place}: {cells['folder']} has two names.")
        return names

    def _pass_over(self, images: list[File]) -> None:
        """Lists images outside the splits. A large folder, such as a test set, gets one entry."""
        for folder, group in groupby(images, lambda file: file.name.rpartition("/")[0]):
            names = [file.name for file in group]
            if len(names) > LISTED_PER_FOLDER:
                reason = f"its {len(names):,} images are in no split's class folder"
                self.files.pass_over(f"{folder}/", reason)
            else:
                for name in names:
                    self.files.pass_over(name, "it is in no split's class folder")

    def _choose_split(self, split: str, by_split: dict[str, Labels]) -> Labels:
        """Sets `self.split`, and returns its images.

        Without --split, test stands in for a missing dev, and --data may itself be one split.
        """
        if split == "all":
            return {file: name for labels in by_split.values() for file, name in labels.items()}
        if not self.options.split:
            choices = [split, "test", "all"] if split == "dev" else [split, "all"]
            choices.append(parse_split(self.files.images.name.partition(".")[0]) or "all")
            split = next((choice for choice in choices if choice in by_split), split)
        require(split in by_split, f"{self.files.images.url} holds no {split}/<class>/<image>.")
        self.split = self.spell_split(split)
        return by_split[split]

    def _check_classes(self, labels: Labels, by_split: dict[str, Labels], has_flat: bool) -> None:
        """Refuses a single class, and an unsorted split such as val/images/."""
        images = self.files.images
        require(len(self.classes) > 1, f"{images.url} holds fewer than two class folders.")
        folders = set(labels.values())
        other_splits = [other for other in by_split.values() if other is not labels]
        require(
            len(folders) > 1 or has_flat or any(folders <= set(o.values()) for o in other_splits),
            f"all images of {self.split} lie in {min(folders, key=str)}/, which no other split "
            "has as a class. Sort them into class folders.",
        )
        images.note(f"{len(self.classes):,} classes: {shorten(', '.join(self.classes), 200)}")

    def _make_prompts(self, names: dict[str, str]) -> list[list[str]]:
        """Returns each class's name in each template."""
        for folder in self.classes:
            needs_name = self.options.class_names or re.fullmatch(r"n?\d+", folder)
            require(
                folder in names or not needs_name,
                f"the class folder {folder} needs a name in the table of --class-names.",
            )
        words = [names.get(folder, folder.replace("_", " ")) for folder in self.classes]
        templates = self.options.templates
        if templates in ((), ("openai",)):
            presets = OPENAI_IMAGENET_TEMPLATES if templates else SIMPLE_IMAGENET_TEMPLATES
            return [[fill(word) for fill in presets] for word in words]
        for template in templates:
            require("{}" in template, f"the template '{template}' has no {{}} for the class.")
        return [[template.replace("{}", word) for template in templates] for word in words]

    def _duplicates(self) -> list[list[int]]:
        """Returns, for each class, all classes whose prompts have the same tokens, in order."""
        keys = [tuple(map(visible_tokens, prompts)) for prompts in self.prompts]
        classes = defaultdict(list)
        for number, key in enumerate(keys):
            classes[key].append(number)
        return [classes[key] for key in keys]

    def matchings(self) -> list[Matching]:
        """Matches each image against the classes. Duplicate classes are right for each other."""
        right = [dict.fromkeys(duplicates, 1.0) for duplicates in self._duplicates()]
        queries = [Query(head=example.image) for example in self.examples]
        candidates = [[Query(tail=prompt) for prompt in prompts] for prompts in self.prompts]
        return [Matching("classes", queries, candidates, [right[e.label] for e in self.examples])]

    def metrics(self, results: list[MatchResult]) -> Metrics:
        rank = results[0].rank
        if self.classes == list(imagenet.class_names()):
            # As in open_clip, the first of ImageNet's two "missile" classes wins, so that the
            # score compares with published ones.
            duplicates = self._duplicates()
            rank = rank + [duplicates[e.label].index(e.label) for e in self.examples]
        return {f"top{k}": mean(rank <= k) for k in (1, 5) if k < len(self.classes)}


TASK = Classification
