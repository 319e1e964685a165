"""VQAv2: a question about an image, answered from the frequent training answers."""

import json
import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec import Raw, Struct

from schemas.io import storage
from schemas.io.files import File, parse_item
from schemas.io.photo_sets import COCO
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import Query
from trainer.tasks.files import Skip
from trainer.tasks.metrics import Metric, mean
from trainer.tasks.task import Example, Task
from trainer.tasks.vqa_accuracy import accuracy

PARTS = {"train": "train2014", "val": "val2014", "test": "test2015"}
RESULTS_MARK = b"\n \t \t\n"  # tells our results from another's: the server allows no extra field


def is_our_results_file(url: str) -> bool:
    return storage.read_bytes(url).endswith(RESULTS_MARK)


class Question(Struct, gc=False):
    question_id: int
    image_id: int
    question: str


class Answer(Struct, gc=False):
    answer: str


class Annotation(Struct):
    question_id: int
    answer_type: str
    multiple_choice_answer: str
    answers: list[Answer]


class Listing(Struct):
    questions: list[Raw] = []
    annotations: list[Raw] = []


class Vqa(Task):
    """An example's label is its question's id and its ten answers. The test split has none."""

    name, default_split, unit = "vqa", "val", "questions"

    def read(self) -> Iterator[Example | Skip]:
        self.need_split(*PARTS)
        self.is_labelled = self.split != "test"
        file = self._file(f"v2_OpenEnded_mscoco_{PARTS[self.split]}_questions.json")
        counts = Counter(item.multiple_choice_answer for item in self._annotations("train"))
        frequent = sorted(counts, key=lambda answer: (-counts[answer], answer))
        self.answers = frequent[: self.sources.options.answers]
        labels = {
            item.question_id: (item.answer_type, tuple(sys.intern(a.answer) for a in item.answers))
            for item in (self._annotations(self.split) if self.is_labelled else ())
        }
        questions = [parse_item(raw, Question) for raw in file.read_json(Listing).questions]
        images = self.sources.photos(COCO, {item.image_id for item in questions if item})
        for number, item in enumerate(questions):
            if item is None:
                yield Skip(f"{file.name}, questions[{number}]", "it lacks a field")
                continue
            place = f"question {item.question_id}"
            kind, answers = labels.get(item.question_id, ("", ()))
            if self.is_labelled and not answers:
                yield Skip(place, "its annotation is missing or lacks a field")
            elif image := images.get(item.image_id):
                yield Example(place, (item.question,), image, (item.question_id, answers), kind)
            else:
                yield Skip(place, f"the image {item.image_id:012d} is missing")

    def _file(self, name: str) -> File:
        return self.sources.data.need(f"{name}, packed or unpacked", name)

    def _annotations(self, split: str) -> Iterator[Annotation]:
        listing = self._file(f"v2_mscoco_{PARTS[split]}_annotations.json").read_json(Listing)
        return filter(None, (parse_item(raw, Annotation) for raw in listing.annotations))

    def answer_in_words(self, label: tuple[int, tuple[str, ...]]) -> str:
        return ", ".join(dict.fromkeys(label[1])) or "no answer is given"

    def matchings(self) -> list[Matching]:
        numbers = {answer: number for number, answer in enumerate(self.answers)}
        right = [
            {numbers[a]: accuracy(a, answers) for a in dict.fromkeys(answers) if a in numbers}
            for _, answers in (example.label for example in self.examples)
        ]
        queries = [Query(example.image, None, example.texts[0]) for example in self.examples]
        return [Matching("answers", queries, [[Query(answer)] for answer in self.answers], right)]

    def results_file(self, results: list[MatchResult]) -> bytes:
        """What the test server takes."""
        rows = [
            {"question_id": example.label[0], "answer": self.answers[best]}
            for example, best in zip(self.examples, results[0].top[:, 0], strict=True)
        ]
        return json.dumps(rows).encode() + RESULTS_MARK

    def metrics(self, results: list[MatchResult]) -> dict[str, Metric]:
        if not self.is_labelled:
            return {}
        answered = zip(results[0].top[:, 0], self.examples, strict=True)
        scores = np.array([accuracy(self.answers[best], e.label[1]) for best, e in answered])
        return {"accuracy": mean(scores), **self.by_group(scores)}


TASK = Vqa
