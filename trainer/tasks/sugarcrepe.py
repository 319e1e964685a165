"""SugarCrepe: a picture's caption against one near miss. For evaluation only."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from schemas.files import parse_item
from schemas.picture_ids import COCO_PICTURE, ids_in_name
from trainer.matching import Matching, Result
from trainer.model.queries import Query
from trainer.tasks.metrics import Metric, mean, mean_of
from trainer.tasks.task import Example, Skip, Task

FILES = ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")


class Item(Struct):
    filename: str
    caption: str
    negative_caption: str


class SugarCrepe(Task):
    name, default_split = "sugarcrepe", "test"

    def read(self) -> Iterator[Example | Skip]:
        self.need_split("test")
        files = {name: self.sources.data.need(rf"{name}\.json", f"{name}.json") for name in FILES}
        pictures = self.sources.numbered(COCO_PICTURE, "COCO val2017")
        for name, file in files.items():
            for key, raw in file.read_json(dict[str, Raw]).items():
                place, item = f"{file.name}, item {key}", parse_item(raw, Item)
                if item is None:
                    yield Skip(place, "it lacks a field")
                elif picture := pictures.get(dict(ids_in_name(item.filename)).get("coco", -1)):
                    yield Example(place, (item.caption, item.negative_caption), picture, group=name)
                else:
                    yield Skip(place, f"the picture {item.filename} is missing")

    def matchings(self) -> list[Matching]:
        queries = [Query(head=example.picture) for example in self.examples]
        texts = [[Query(tail=text)] for example in self.examples for text in example.texts]
        options: list[tuple[int, ...]] = [(2 * n, 2 * n + 1) for n in range(len(queries))]
        right = [{true: 1.0} for true, _ in options]
        return [Matching("captions", queries, texts, right, options=options)]

    def metrics(self, results: list[Result]) -> dict[str, Metric]:
        right = results[0].rank == 1  # a tie is wrong
        files = self.by_group(right)
        return {"mean_of_files": mean_of(list(files.values())), "accuracy": mean(right), **files}


TASK = SugarCrepe
