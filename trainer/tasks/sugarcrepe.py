"""SugarCrepe: choose between an image's caption and a hard negative. For evaluation only."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from schemas.io.files import parse_item
from schemas.io.photo_sets import COCO
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import Query
from trainer.tasks.base import Example, MatchingTask
from trainer.tasks.metrics import Metrics, mean, mean_of

FILES = ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
NO_ID = -1  # for a file name that is not COCO's, and so matches no image


class CaptionPair(Struct):
    filename: str
    caption: str
    negative_caption: str


class SugarCrepe(MatchingTask):
    """An example's texts are the caption and its hard negative, and its group is its file."""

    name = "sugarcrepe"
    default_split = "test"

    def read(self) -> Iterator[Example]:
        self.need_split("test")
        files = {
            name: self.files.data.require_file(f"{name}.json", rf"{name}\.json") for name in FILES
        }
        items = [
            (name, f"{file.name}, item {key}", parse_item(raw, CaptionPair))
            for name, file in files.items()
            for key, raw in file.read_json(dict[str, Raw]).items()
        ]
        ids = {item.filename: COCO.number(item.filename) or NO_ID for _, _, item in items if item}
        images = self.files.public_images(COCO, ids.values())
        for name, place, item in items:
            if item is None:
                self.files.skip(place, "it lacks a field")
            elif image := images.get(ids[item.filename]):
                yield Example(place, (item.caption, item.negative_caption), image, group=name)
            else:
                self.files.skip(place, f"the image {item.filename} is missing")

    def matchings(self) -> list[Matching]:
        """Matches each image against its own two texts."""
        queries = [Query(head=example.image) for example in self.examples]
        candidates = [[Query(tail=text)] for example in self.examples for text in example.texts]
        options = [(2 * n, 2 * n + 1) for n in range(len(queries))]
        right = [{caption: 1.0} for caption, _ in options]
        return [Matching("captions", queries, candidates, right, options=options)]

    def metrics(self, results: list[MatchResult]) -> Metrics:
        is_right = results[0].rank == 1  # a tie is wrong
        by_file = self.by_group(is_right)
        return {"mean_of_files": mean_of(by_file.values()), "accuracy": mean(is_right), **by_file}


TASK = SugarCrepe
