"""SNLI-VE: decide whether an image entails a sentence, contradicts it, or neither."""

from collections.abc import Iterator

from msgspec import Raw, Struct

from schemas.io.files import parse_item
from schemas.io.photo_sets import FLICKR
from schemas.splits import SPLITS
from trainer.inference.matching import Matching
from trainer.model.queries import Query
from trainer.tasks.base import Example, MatchingTask

# Each label, and the word that stands for it as a candidate.
WORDS = {"entailment": "yes", "neutral": "neutral", "contradiction": "no"}


class Line(Struct):
    """A line of the file. `sentence1` is not read: it is the caption that the image replaces."""

    pairID: str  # starts with the image's name in every release, while the image id's key varies
    sentence2: str
    gold_label: str

    @property
    def image_id(self) -> str:
        return self.pairID.partition(".")[0]


class Entailment(MatchingTask):
    """An example's label is a position in `WORDS`."""

    name = "entailment"
    default_split = "test"

    def read(self) -> Iterator[Example]:
        name = f"snli_ve_{self.need_split(*SPLITS)}.jsonl"
        file = self.files.data.require_file(name, rf"{name}(\.gz)?")
        lines = {
            f"{file.name}, line {number}": parse_item(Raw(text), Line)
            for number, text in enumerate(file.read_lines(), 1)
            if text.strip()
        }
        ids = [int(line.image_id) for line in lines.values() if line and line.image_id.isdecimal()]
        images = self.files.public_images(FLICKR, ids)
        for place, line in lines.items():
            if line is None or not line.image_id.isdecimal():
                self.files.skip(place, "it is not JSON with a pairID, a sentence2 and a gold_label")
            elif (label := line.gold_label.strip().lower()) not in WORDS:
                self.files.skip(place, f"the label '{line.gold_label}' is unknown")
            elif image := images.get(int(line.image_id)):
                yield Example(
                    place, (line.sentence2,), image, list(WORDS).index(label), label_in_words=label
                )
            else:
                self.files.skip(place, f"the image {line.image_id}.jpg is missing")

    def matchings(self) -> list[Matching]:
        """Matches Y(image, -, sentence) against Y(word, -, -) of each of the three words."""
        queries = [Query(head=example.image, tail=example.texts[0]) for example in self.examples]
        candidates = [[Query(head=word)] for word in WORDS.values()]
        right = [{example.label: 1.0} for example in self.examples]
        return [Matching("answers", queries, candidates, right)]


TASK = Entailment
