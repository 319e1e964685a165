"""SugarCrepe: choose between an image's caption and a hard negative. For evaluation only."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from msgspec import Raw, Struct

from schemas.io.files import File, parse_item
from schemas.io.photo_sets import COCO
from trainer.inference.matching import Matching, MatchResult, distinct
from trainer.model.queries import Query
from trainer.tasks.base import Example, MatchingTask
from trainer.tasks.blind import blind_accuracies
from trainer.tasks.metrics import Metric, Metrics, mean, mean_of

NO_ID = -1  # for a file name that is not COCO's, and so matches no image


class CaptionPair(Struct):
    filename: str
    caption: str
    negative_caption: str

    @property
    def texts(self) -> tuple[str, ...]:
        return self.caption, self.negative_caption


class SugarCrepe(MatchingTask):
    """An example's texts are the true ones and then the hard negative. Its group is its file."""

    name = "sugarcrepe"
    default_split = "test"
    legend = ("blind: the same model's mean_of_files without seeing the right image.",)
    file_stems: tuple[str, ...] = (
        *("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel"),
        *("swap_att", "swap_obj"),
    )
    item_type: type[CaptionPair] = CaptionPair
    true_texts: tuple[str, ...] = ("captions",)  # what --report calls each

    def raw_items(self, file: File) -> Iterable[tuple[object, Raw]]:
        """Returns a file's items, each with what messages call it."""
        return file.read_json(dict[str, Raw]).items()

    def read(self) -> Iterator[Example]:
        self.need_split("test")
        files = {
            stem: self.files.data.require_file(f"{stem}.json", rf"{stem}\.json")
            for stem in self.file_stems
        }
        items = [
            (stem, f"{file.name}, item {key}", parse_item(raw, self.item_type))
            for stem, file in files.items()
            for key, raw in self.raw_items(file)
        ]
        ids = {item.filename: COCO.number(item.filename) or NO_ID for _, _, item in items if item}
        images = self.files.public_images(COCO, ids.values())
        for stem, place, item in items:
            if item is None:
                self.files.skip(place, "it lacks a field")
            elif image := images.get(ids[item.filename]):
                yield Example(place, item.texts, image, group=stem)
            else:
                self.files.skip(place, f"the image {item.filename} is missing")

    def matchings(self) -> list[Matching]:
        """Matches each image against one of its true texts and its hard negative."""
        queries = [Query(head=example.image) for example in self.examples]
        options = [(2 * n, 2 * n + 1) for n in range(len(queries))]
        right = [{true_text: 1.0} for true_text, _ in options]
        matchings = []
        for position, name in enumerate(self.true_texts):
            candidates = [[Query(tail=e.texts[n])] for e in self.examples for n in (position, -1)]
            matchings.append(Matching(name, queries, candidates, right, options=options))
        return matchings

    def metrics(self, results: list[MatchResult]) -> Metrics:
        is_right = np.all([result.rank == 1 for result in results], axis=0)  # a tie is wrong
        by_file = self.by_group(is_right)
        mean_of_files, blind = mean_of(by_file.values()), self._blind_score(results)
        return {
            "mean_of_files": mean_of_files,
            "blind": blind,
            "lead_over_blind": lambda weights: mean_of_files(weights) - blind(weights),
            "accuracy": mean(is_right),
            **by_file,
        }

    def _blind_score(self, results: list[MatchResult]) -> Metric:
        """Returns the highest `mean_of_files` among the ways not to see the right image."""
        count = len(self.examples)
        vectors = torch.stack([result.vectors for result in results], dim=1)  # [3 count, texts, E]
        images = distinct([example.file for example in self.examples])
        accuracies = blind_accuracies(
            images_PE=vectors[images.firsts, 0],
            image_of_N=torch.tensor(images.numbers, device=vectors.device),
            leads_NKE=vectors[count::2] - vectors[count + 1 :: 2],
        )
        scores = [mean_of(self.by_group(values).values()) for values in accuracies]
        return lambda weights: max(score(weights) for score in scores)


TASK = SugarCrepe
