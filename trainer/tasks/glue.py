"""Eight GLUE tasks, from their tab-separated files, which use no quoting."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schemas.errors import require
from schemas.io.files import File
from schemas.io.folders import depth
from schemas.io.tables import unquoted
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import Query
from trainer.tasks.files import Skip
from trainer.tasks.metrics import Metric, f1, mean, pearson, spearman
from trainer.tasks.task import Example, Task


class Layout(NamedTuple):
    texts: tuple[str, ...]
    label: str
    words: dict[str, str]  # each label, and the words that stand for it. STS-B has none


PARAPHRASE = {"0": "different", "1": "equivalent"}
TWO_WAY = {"not_entailment": "no", "entailment": "yes"}
THREE_WAY = {"contradiction": "no", "entailment": "yes", "neutral": "neutral"}
SENTENCES = ("sentence1", "sentence2")
LAYOUTS = {
    "CoLA": Layout(("sentence",), "label", {"0": "ungrammatical", "1": "grammatical"}),
    "SST-2": Layout(("sentence",), "label", {"0": "negative", "1": "positive"}),
    "MRPC": Layout(("#1 string", "#2 string"), "quality", PARAPHRASE),
    "STS-B": Layout(SENTENCES, "score", {}),
    "QQP": Layout(("question1", "question2"), "is_duplicate", PARAPHRASE),
    "MNLI": Layout(SENTENCES, "gold_label", THREE_WAY),
    "QNLI": Layout(("question", "sentence"), "label", TWO_WAY),
    "RTE": Layout(SENTENCES, "label", TWO_WAY),
}
OTHER_TASKS = ("WNLI", "SNLI", "diagnostic", "AX")  # that GLUE's download leaves beside these
COLA_HEADER = ["source", "label", "mark", "sentence"]  # its files have none
MRPC_TRAINING = r"msr_paraphrase_train\.txt"


class Glue(Task):
    default_split = "dev"

    def read(self) -> Iterator[Example | Skip]:
        self.subset = self._choose_subset()
        self.name, self.layout = f"glue/{self.subset}", LAYOUTS[self.subset]
        data, parts = self.sources.data, ("_matched", "_mismatched") * (self.subset == "MNLI")
        files = list(filter(None, (self._file(f"{self.split}{part}.tsv") for part in parts)))
        files = files or list(filter(None, [self._file(f"{self.split}.tsv")]))
        if not files and self.subset == "MRPC" and (whole := data.find(MRPC_TRAINING)):
            return self._split_mrpc(whole)
        require(files, f"{data.url} holds no {self.split}.tsv of {self.subset}.")
        return (item for file in files for item, _ in self._rows(file))

    def _file(self, name: str) -> File | None:
        """The one in the task's own folder; or else at the top of --data, if that is no task's."""
        data = self.sources.data
        named = data.matching(re.escape(name))
        own = [file for file in named if _subset_of(file) == self.subset]
        at_top = [file for file in named if depth(file) <= 1 and _subset_of(file) is None]
        return data.choose(own or at_top)

    def answer_in_words(self, label: float) -> str:
        return list(self.layout.words.values())[int(label)] if self.layout.words else str(label)

    def _choose_subset(self) -> str:
        data, asked = self.sources.data, self.sources.options.subset
        if asked:
            found = {name for name in LAYOUTS if _plain(name) == _plain(asked)}
        else:
            tables = data.matching(rf".*\.tsv|{MRPC_TRAINING}")
            found = {name for name in LAYOUTS if name in set(map(_subset_of, tables))}
        require(
            len(found) == 1, f"choose a task with --subset: {', '.join(sorted(found or LAYOUTS))}."
        )
        return found.pop()

    def _split_mrpc(self, file: File) -> Iterator[Example | Skip]:
        """GLUE's dev set is a list of ids within the original training file."""
        self.need_split("train", "dev")
        listing = self.sources.data.need("mrpc_dev_ids.tsv", r"(mrpc_)?dev_ids\.tsv")
        dev = {tuple(line.split()) for line in listing.read_lines()}
        for item, cells in self._rows(file):
            if (tuple(cells[1:3]) in dev) == (self.split == "dev"):
                yield item

    def _rows(self, file: File) -> Iterator[tuple[Example | Skip, list[str]]]:
        layout, labels = self.layout, list(self.layout.words)
        wanted, header = (*layout.texts, layout.label), None
        group = file.basename.removesuffix(".tsv").rpartition("_")[2]
        for number, line in enumerate(file.read_lines(), 1):
            place, cells = f"{file.name}, line {number}", _cells(line)
            if not any(cells):
                continue
            if header is None and set(wanted) <= {cell.lower() for cell in cells}:
                header = [cell.lower() for cell in cells]
                continue
            if header is None and self.subset == "CoLA" and any(cells[3:4]):
                header = COLA_HEADER
            if header is None:  # a title, or no header at all
                continue
            if len(cells) < len(header) or any(cells[len(header) :]):
                yield Skip(place, f"it has {len(cells)} fields, not {len(header)}"), cells
                continue
            *texts, label = (cells[header.index(name)] for name in wanted)
            value = (
                _score(label) if not labels else _position(label.lower().removesuffix(".0"), labels)
            )
            example = Example(place, tuple(texts), label=value, group=group)
            yield (
                Skip(place, f"the label '{label}' is unknown") if value is None else example,
                cells,
            )
        require(
            header,
            f"{file.name} has no tab-separated header with the columns {', '.join(wanted)}. "
            "GLUE's test files have no labels: score dev.",
        )

    def matchings(self) -> list[Matching]:
        examples = self.examples
        if self.subset == "STS-B":
            firsts, seconds = ([Query(tail=e.texts[side]) for e in examples] for side in (0, 1))
            scores = [{number: example.label} for number, example in enumerate(examples)]
            own: list[tuple[int, ...]] = [(number,) for number in range(len(examples))]
            return [Matching("pairs", firsts, [[text] for text in seconds], scores, "graded", own)]
        queries = [Query(e.texts[0], None, *e.texts[1:]) for e in examples]
        words = [[Query(word)] for word in self.layout.words.values()]
        return [Matching("labels", queries, words, [{e.label: 1.0} for e in examples])]

    def metrics(self, results: list[MatchResult]) -> dict[str, Metric]:
        (result,), true = results, np.array([example.label for example in self.examples])
        predicted, right = result.top[:, 0], result.rank == 1
        if self.subset == "STS-B":
            return {
                "pearson": pearson(result.cosine, true),
                "spearman": spearman(result.cosine, true),
            }
        if self.subset == "CoLA":
            return {"matthews": pearson(predicted, true)}
        if self.subset in ("MRPC", "QQP"):
            return {"f1": f1(predicted, true), "accuracy": mean(right)}
        if self.subset == "MNLI" and self.split == "dev":
            return {f"accuracy_{name}": metric for name, metric in self.by_group(right).items()}
        return {"accuracy": mean(right)}


def _cells(line: str) -> list[str]:
    """Quotation marks are text, unless a spreadsheet has doubled them or put them everywhere."""
    cells = [cell.strip() for cell in line.split("\t")]
    everywhere = all(cell.startswith('"') for cell in cells)
    return [unquoted(cell) if everywhere or '""' in cell else cell for cell in cells]


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _subset_of(file: File) -> str | None:
    if re.fullmatch(MRPC_TRAINING, file.basename):
        return "MRPC"
    folder = _plain((file.unpacked_name if "/" in file.name else file.url).split("/")[-2])
    return next((name for name in (*LAYOUTS, *OTHER_TASKS) if _plain(name) == folder), None)


def _position(label: str, labels: list[str]) -> int | None:
    return labels.index(label) if label in labels else None


def _score(text: str) -> float | None:
    try:
        score = float(text.replace(",", "."))
    except ValueError:
        return None
    return score if math.isfinite(score) and 0 <= score <= 5 else None


TASK = Glue
