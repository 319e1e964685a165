"""Eight GLUE tasks, read from their tab-separated files."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from schemas.errors import UserError, require
from schemas.io.files import File
from schemas.io.folders import depth
from schemas.io.tables import unquoted
from trainer.inference.matching import Matching, MatchResult
from trainer.model.queries import Query
from trainer.tasks.base import Example, MatchingTask
from trainer.tasks.metrics import Metrics, f1, mean, pearson, spearman


class Layout(NamedTuple):
    """The columns and labels of one GLUE task."""

    text_columns: tuple[str, ...]
    label_column: str
    words: dict[str, str]  # each label, and the word that stands for it. STS-B has scores instead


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
OTHER_TASKS = ("WNLI", "SNLI", "diagnostic", "AX")  # GLUE's download has these folders too
COLA_HEADER = ["source", "label", "mark", "sentence"]  # CoLA's files have no header
MRPC_TRAINING = r"msr_paraphrase_train\.txt"
MRPC_ID_COLUMNS = slice(1, 3)


class Glue(MatchingTask):
    """An example's label is a position in its layout's `words`, or STS-B's score from 0 to 5.

    --split names a file, so it may be any word for which there is a <split>.tsv.
    """

    default_split = "dev"

    def read(self) -> Iterator[Example]:
        self.subset = self._choose_subset()
        self.name = f"glue/{self.subset}"
        self.layout = LAYOUTS[self.subset]
        self.has_report = self.subset != "STS-B"  # it has no right or wrong answers to show
        if files := self._split_files():
            return chain.from_iterable(map(self._read_file, files))
        if self.subset == "MRPC" and (original := self.files.data.find(MRPC_TRAINING)):
            return self._read_original_mrpc(original)
        raise UserError(f"{self.files.data.url} holds no {self.split}.tsv of {self.subset}.")

    def _choose_subset(self) -> str:
        """Returns the task that --subset names, or else the only one that --data holds."""
        if asked := self.options.subset:
            subsets = {name for name in LAYOUTS if _simplified(name) == _simplified(asked)}
        else:
            tables = self.files.data.matching(rf".*\.tsv|{MRPC_TRAINING}")
            subsets = set(LAYOUTS).intersection(map(_subset_of, tables))
        choices = ", ".join(sorted(subsets or LAYOUTS))
        require(len(subsets) == 1, f"choose a task with --subset: {choices}.")
        return subsets.pop()

    def _split_files(self) -> list[File]:
        """Returns <split>.tsv, or MNLI's matched and mismatched files in its place."""
        if self.subset == "MNLI":
            halves = [self._find(f"{self.split}_{half}.tsv") for half in ("matched", "mismatched")]
            if any(halves):
                return [file for file in halves if file]
        file = self._find(f"{self.split}.tsv")
        return [file] if file else []

    def _find(self, name: str) -> File | None:
        """Looks in the task's folder, and then at the top of --data unless that is another's."""
        files = self.files.data.matching(re.escape(name))
        in_folder = [file for file in files if _subset_of(file) == self.subset]
        at_top = [file for file in files if depth(file) <= 1 and _subset_of(file) is None]
        return self.files.data.choose(in_folder or at_top)

    def _read_original_mrpc(self, file: File) -> Iterator[Example]:
        """Reads MRPC's original training file, within which GLUE's dev set is a list of ids."""
        wants_dev = self.need_split("train", "dev") == "dev"
        listing = self.files.data.require_file("mrpc_dev_ids.tsv", r"(mrpc_)?dev_ids\.tsv")
        dev_ids = {tuple(line.split()) for line in listing.read_lines()}
        return self._read_file(
            file, lambda cells: (tuple(cells[MRPC_ID_COLUMNS]) in dev_ids) == wants_dev
        )

    def _read_file(
        self, file: File, is_wanted: Callable[[list[str]], bool] = bool
    ) -> Iterator[Example]:
        columns = (*self.layout.text_columns, self.layout.label_column)
        header, rows = self._header_and_rows(file, columns)
        group = file.basename.removesuffix(".tsv").rpartition("_")[2]  # such as "matched"
        words = list(self.layout.words.values())
        for place, cells in rows:
            if not is_wanted(cells):
                continue
            if len(cells) < len(header) or any(cells[len(header) :]):
                self.files.skip(place, f"it has {len(cells)} fields, not {len(header)}")
                continue
            *texts, label_text = (cells[header.index(name)] for name in columns)
            if (label := self._parse_label(label_text)) is None:
                self.files.skip(place, f"the label '{label_text}' is unknown")
            else:
                in_words = words[int(label)] if words else str(label)
                yield Example(
                    place, tuple(texts), label=label, label_in_words=in_words, group=group
                )

    def _header_and_rows(
        self, file: File, columns: tuple[str, ...]
    ) -> tuple[list[str], Iterator[tuple[str, list[str]]]]:
        """Returns the header, and the place and cells of each row below it. Titles are ignored."""
        rows = (
            (f"{file.name}, line {number}", cells)
            for number, cells in enumerate(map(_cells, file.read_lines()), 1)
            if any(cells)
        )
        for place, cells in rows:
            headings = [cell.lower() for cell in cells]
            if set(columns) <= set(headings):
                return headings, rows
            as_cola = dict(zip(COLA_HEADER, cells, strict=False))
            if self.subset == "CoLA" and as_cola.get("sentence"):
                return COLA_HEADER, chain([(place, cells)], rows)
        raise UserError(
            f"{file.name} has no tab-separated header with the columns {', '.join(columns)}. "
            "GLUE's test files have no labels: score dev."
        )

    def _parse_label(self, text: str) -> float | None:
        """Returns None for an unknown label. A spreadsheet may write 1 as 1.0, and 2.5 as 2,5."""
        try:
            if self.layout.words:
                return list(self.layout.words).index(text.lower().removesuffix(".0"))
            score = float(text.replace(",", "."))
        except ValueError:
            return None
        return score if 0 <= score <= 5 else None

    def matchings(self) -> list[Matching]:
        """Matches Y(s1, -, s2) against the label words. STS-B compares its two texts instead."""
        if self.subset == "STS-B":
            queries = [Query(tail=example.texts[0]) for example in self.examples]
            partners = [[Query(tail=example.texts[1])] for example in self.examples]
            grades = [{number: example.label} for number, example in enumerate(self.examples)]
            options = [(number,) for number in range(len(queries))]
            return [Matching("pairs", queries, partners, grades, "graded", options)]
        queries = [Query(example.texts[0], None, *example.texts[1:]) for example in self.examples]
        words = [[Query(head=word)] for word in self.layout.words.values()]
        right = [{example.label: 1.0} for example in self.examples]
        return [Matching("labels", queries, words, right)]

    def metrics(self, results: list[MatchResult]) -> Metrics:
        """Returns the metrics that GLUE's leaderboard has for the task."""
        (result,) = results
        true = np.array([example.label for example in self.examples])
        if self.subset == "STS-B":
            return {
                "pearson": pearson(result.cosine, true),
                "spearman": spearman(result.cosine, true),
            }
        if self.subset == "CoLA":
            return {"matthews": pearson(result.best, true)}
        is_right = result.rank == 1
        if self.subset in ("MRPC", "QQP"):
            return {"f1": f1(result.best, true), "accuracy": mean(is_right)}
        if self.subset == "MNLI" and self.split == "dev":
            return {f"accuracy_{name}": metric for name, metric in self.by_group(is_right).items()}
        return {"accuracy": mean(is_right)}


def _cells(line: str) -> list[str]:
    """Splits a line at its tabs.

    GLUE uses no quoting, so quotation marks are text, unless a spreadsheet has doubled them or
    put them around every cell.
    """
    cells = [cell.strip() for cell in line.split("\t")]
    all_quoted = all(cell.startswith('"') for cell in cells)
    return [unquoted(cell) if all_quoted or '""' in cell else cell for cell in cells]


def _simplified(name: str) -> str:
    """Returns a name's letters and digits in lower case, so that sst2 matches SST-2."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _subset_of(file: File) -> str | None:
    """Returns the GLUE task that a file belongs to, going by the name of its folder."""
    if re.fullmatch(MRPC_TRAINING, file.basename):
        return "MRPC"
    path = file.unpacked_name if "/" in file.name else file.url  # --data may be the file itself
    folder = _simplified(path.split("/")[-2])
    return next((name for name in (*LAYOUTS, *OTHER_TASKS) if _simplified(name) == folder), None)


TASK = Glue
