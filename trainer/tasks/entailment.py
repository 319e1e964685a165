"""SNLI-VE: whether an image entails a sentence."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from schemas.io.files import parse_item
from schemas.io.photo_sets import FLICKR
from trainer.inference.matching import Matching
from trainer.model.queries import Query
from trainer.tasks.files import Skip
from trainer.tasks.task import Example, Task

WORDS = {"entailment": "yes", "neutral": "neutral", "contradiction": "no"}


class Line(Struct):
    """`sentence1` is never read: it is the caption that the image replaces."""

    pairID: str  # starts with the image's name in every release; the id's own key varies
    sentence2: str
    gold_label: str


class Entailment(Task):
    name, default_split = "entailment", "test"

    def read(self) -> Iterator[Example | Skip]:
        self.need_split("train", "dev", "test")
        name = f"snli_ve_{self.split}.jsonl"
        file = self.sources.data.need(name, rf"{name}(\.gz)?")
        texts = enumerate(file.read_lines(), 1)
        lines = {number: parse_item(Raw(text), Line) for number, text in texts if text.strip()}
        ids = {line.pairID.partition(".")[0] for line in lines.values() if line}
        images = self.sources.photos(FLICKR, [int(id) for id in ids if id.isdecimal()])
        for number, line in lines.items():
            place = f"{file.name}, line {number}"
            if line is None or not (id := line.pairID.partition(".")[0]).isdecimal():
                yield Skip(place, "it is not JSON with a pairID, a sentence2 and a gold_label")
            elif (label := line.gold_label.strip().lower()) not in WORDS:
                yield Skip(place, f"the label '{line.gold_label}' is unknown")
            elif image := images.get(int(id)):
                yield Example(place, (line.sentence2,), image, list(WORDS).index(label))
            else:
                yield Skip(place, f"the image {id}.jpg is missing")

    def answer_in_words(self, label: int) -> str:
        return list(WORDS)[label]

    def matchings(self) -> list[Matching]:
        queries = [Query(example.image, None, example.texts[0]) for example in self.examples]
        right = [{example.label: 1.0} for example in self.examples]
        return [Matching("answers", queries, [[Query(word)] for word in WORDS.values()], right)]


TASK = Entailment
