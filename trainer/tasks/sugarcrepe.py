"""SugarCrepe: an image's caption against one near miss. For evaluation only."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from schemas.io.files import parse_item
from schemas.io.photo_sets import COCO
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import Query
from trainer.tasks.files import Skip
from trainer.tasks.metrics import Metric, mean, mean_of
from trainer.tasks.task import Example, Task

FILES = ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")


class Item(Struct):
    filename: str
    caption: str
    negative_caption: str


class SugarCrepe(Task):
    name, default_split = "sugarcrepe", "test"

    def read(self) -> Iterator[Example | Skip]:
        self.need_split("test")
        files = {name: self.sources.data.need(f"{name}.json", rf"{name}\.json") for name in FILES}
        items = [
            (name, f"{file.name}, item {key}", parse_item(raw, Item))
            for name, file in files.items()
            for key, raw in file.read_json(dict[str, Raw]).items()
        ]
        ids = {item.filename: COCO.number(item.filename) or -1 for _, _, item in items if item}
        images = self.sources.photos(COCO, ids.values())
        for name, place, item in items:
            if item is None:
                yield Skip(place, "it lacks a field")
            elif image := images.get(ids[item.filename]):
                yield Example(place, (item.caption, item.negative_caption), image, group=name)
            else:
                yield Skip(place, f"the image {item.filename} is missing")

    def matchings(self) -> list[Matching]:
        queries = [Query(head=example.image) for example in self.examples]
        texts = [[Query(tail=text)] for example in self.examples for text in example.texts]
        options: list[tuple[int, ...]] = [(2 * n, 2 * n + 1) for n in range(len(queries))]
        right = [{true: 1.0} for true, _ in options]
        return [Matching("captions", queries, texts, right, options=options)]

    def metrics(self, results: list[MatchResult]) -> dict[str, Metric]:
        right = results[0].rank == 1  # a tie is wrong
        files = self.by_group(right)
        return {"mean_of_files": mean_of(list(files.values())), "accuracy": mean(right), **files}


TASK = SugarCrepe
