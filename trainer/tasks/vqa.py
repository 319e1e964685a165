"""VQAv2: answer a question about an image, by choosing among the frequent training answers."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Self

import numpy as np
from msgspec import Raw, Struct

from schemas.errors import require
from schemas.io import storage
from schemas.io.files import File, parse_item
from schemas.io.outputs import check_replaceable
from schemas.io.photo_sets import COCO
from trainer.config.tasks import EvaluateConfig
from trainer.engine.ranks import World
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import Query
from trainer.tasks.base import Example, MatchingTask, Scores
from trainer.tasks.metrics import Metrics, mean
from trainer.tasks.vqa_accuracy import accuracy

COCO_PARTS = {"train": "train2014", "dev": "val2014", "test": "test2015"}  # in the files' names
# Ends our results files, to tell them from other files. The test server allows no extra field.
RESULTS_MARK = b"\n \t \t\n"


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
    """A file of questions or of annotations. Items stay raw, so a bad one costs only itself."""

    questions: list[Raw] = []
    annotations: list[Raw] = []


class Vqa(MatchingTask):
    """An example's label is (question id, ten answers). In the test split, it has no answers."""

    name = "vqa"
    default_split = "dev"
    dev_name = "val"
    unit = "questions"

    def read(self) -> Iterator[Example]:
        split = self.need_split(*COCO_PARTS)
        self.is_labelled = split != "test"
        file = self._file(f"v2_OpenEnded_mscoco_{COCO_PARTS[split]}_questions.json")
        counts = Counter(item.multiple_choice_answer for item in self._annotations("train"))
        by_frequency = sorted(counts, key=lambda answer: (-counts[answer], answer))
        self.answers = by_frequency[: self.options.answers]
        annotations = self._annotations(split) if self.is_labelled else ()
        labels = {  # interned, since millions of answers repeat a few words
            item.question_id: (item.answer_type, tuple(sys.intern(a.answer) for a in item.answers))
            for item in annotations
        }
        questions = [parse_item(raw, Question) for raw in file.read_json(Listing).questions]
        images = self.files.public_images(COCO, {item.image_id for item in questions if item})
        for number, item in enumerate(questions):
            if item is None:
                self.files.skip(f"{file.name}, questions[{number}]", "it lacks a field")
                continue
            place = f"question {item.question_id}"
            answer_type, answers = labels.get(item.question_id, ("", ()))
            if self.is_labelled and not answers:
                self.files.skip(place, "its annotation is missing or lacks a field")
            elif image := images.get(item.image_id):
                yield Example(
                    place,
                    (item.question,),
                    image,
                    label=(item.question_id, answers),
                    label_in_words=", ".join(dict.fromkeys(answers)) or "no answer is given",
                    group=answer_type,
                )
            else:
                self.files.skip(place, f"the image {item.image_id:012d} is missing")

    def _file(self, name: str) -> File:
        return self.files.data.require_file(f"{name}, packed or unpacked", name)

    def _annotations(self, split: str) -> Iterator[Annotation]:
        listing = self._file(f"v2_mscoco_{COCO_PARTS[split]}_annotations.json").read_json(Listing)
        return filter(None, (parse_item(raw, Annotation) for raw in listing.annotations))

    def matchings(self) -> list[Matching]:
        """Matches Y(image, -, question) against the answers, each worth its VQA accuracy."""
        numbers = {answer: number for number, answer in enumerate(self.answers)}
        right = [
            {numbers[a]: accuracy(a, answers) for a in dict.fromkeys(answers) if a in numbers}
            for _, answers in (example.label for example in self.examples)
        ]
        queries = [Query(head=example.image, tail=example.texts[0]) for example in self.examples]
        candidates = [[Query(head=answer)] for answer in self.answers]
        return [Matching("answers", queries, candidates, right)]

    def metrics(self, results: list[MatchResult]) -> Metrics:
        if not self.is_labelled:
            return {}
        true_answers = (answers for _, answers in (example.label for example in self.examples))
        scores = np.array(list(map(accuracy, self._chosen_answers(results[0]), true_answers)))
        return {"accuracy": mean(scores), **self.by_group(scores)}

    def _chosen_answers(self, result: MatchResult) -> list[str]:
        return [self.answers[best] for best in result.best]

    @classmethod
    def for_evaluation(cls, config: EvaluateConfig, world: World) -> Self:
        """Also checks, before any scoring, that a file for the test server can be written."""
        if config.results:
            check_replaceable(config.results, _is_our_results_file)
        task = super().for_evaluation(config, world)
        require(
            task.is_labelled or config.results,
            "VQA's test answers are not public: give --results FILE for its server.",
        )
        require(
            task.is_labelled or not task.skipped,
            "VQA's test server takes no file that lacks a question.",
        )
        return task

    def write_results(self, url: str, scores: Scores) -> None:
        """Writes the checkpoint's answers in the test server's format."""
        ids = (question_id for question_id, _ in (example.label for example in self.examples))
        answers = self._chosen_answers(scores.predictions[0].checkpoint)
        rows = [{"question_id": id, "answer": a} for id, a in zip(ids, answers, strict=True)]
        check_replaceable(url, _is_our_results_file)  # again, since scoring takes a while
        storage.write_bytes(url, json.dumps(rows).encode() + RESULTS_MARK)


def _is_our_results_file(url: str) -> bool:
    return storage.read_bytes(url).endswith(RESULTS_MARK)


TASK = Vqa
