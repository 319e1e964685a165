"""Reads the task, loads both models, leaves out what they have seen, and scores them."""

import numpy as np

from schemas import storage
from schemas.console import say
from schemas.errors import require
from schemas.files import File
from schemas.outputs import check_replaceable
from schemas.pages import check_page_path
from schemas.picture_ids import PictureId
from schemas.seen import Seen, example_hashes
from trainer.checkpoints import UNKNOWN_TEXTS
from trainer.evaluation.comparison import Comparison
from trainer.evaluation.examples import write_examples
from trainer.evaluation.intervals import paired_intervals
from trainer.hardware import World, default_device, inference_precision
from trainer.matching import solve
from trainer.options import Backbone, Precision, TaskData, TaskName
from trainer.tasks.task import Example
from trainer.tasks.vetting import read_task
from trainer.tasks.vqa import Vqa, is_our_results_file
from trainer.trained import load_pair


def evaluate(
    name: TaskName,
    data: TaskData,
    checkpoint: str | None,
    baseline: str | None,
    include_seen: bool,
    precision: Precision,
    json: bool,
    report: str | None,
    results: str | None,
    start: Backbone,
) -> None:
    if report:
        check_page_path(report)
    if results:
        check_replaceable(results, is_our_results_file)
    world = World(default_device())
    precision = inference_precision(precision, world.device)
    task, ids = read_task(name, data, False, world)
    if isinstance(task, Vqa) and not task.is_labelled:
        require(results, "VQA's test answers are not public: give --results FILE for its server.")
        require(not task.skipped, "VQA's test server takes no file that lacks a question.")
        include_seen = True
    ours, theirs = load_pair(checkpoint, baseline, start)

    unseen = _unseen(task.examples, ids, ours.seen | theirs.seen)
    seen = len(task.examples) - len(unseen)
    require(
        unseen or include_seen,
        f"a model was trained on the {'pictures' if ids else 'texts'} of all {seen:,} items of "
        f"{task.name}, {task.split}. "
        "Score another --split, build with --exclude, or pass --include-seen.",
    )
    task.examples = task.examples if include_seen else unseen
    matchings = task.matchings()
    require(not report or matchings[0].kind != "graded", f"{task.name} has no --report.")
    scored = (ours,) if theirs is ours or not task.is_labelled else (ours, theirs)
    say(f"Scoring {' and '.join(trained.name for trained in scored)} on {task.size()}.")
    found = solve([trained.model.to(world.device) for trained in scored], matchings, precision)

    metrics = [task.metrics(found[0]), task.metrics(found[-1])]
    everyone = np.ones(len(task.examples))
    scores = [{name: metric(everyone) for name, metric in side.items()} for side in metrics]
    clusters = [example.file or example.place for example in task.examples]
    roles = {"checkpoint": ours, "baseline": theirs}
    cut, alike = ours.model.packer.count_cut(task.parts(matchings))
    comparison = Comparison(
        checkpoint=scores[0],
        baseline=scores[1],
        interval=paired_intervals(metrics[0], metrics[1], clusters) if metrics[0] else {},
        models={role: {"name": t.name, "standing": t.standing} for role, t in roles.items()},
        task=task.name,
        split=task.split,
        size=task.size(),
        items=len(task.examples),
        seen_items=seen,
        includes_seen=include_seen and seen > 0,
        may_include_seen=not ids and UNKNOWN_TEXTS in ours.unlisted_data + theirs.unlisted_data,
        truncated_texts=cut,
        indistinguishable_texts=alike,
        precision=precision,
        skipped=task.skipped,
    )
    comparison.print(json)
    if results and isinstance(task, Vqa):
        check_replaceable(results, is_our_results_file)
        storage.write_bytes(results, task.results_file(found[0]))
    if report:
        write_examples(report, comparison, matchings, found[0], found[-1])


def _unseen(examples: list[Example], ids: dict[File, list[PictureId]], seen: Seen) -> list[Example]:
    """Those whose image no model was trained on; in a text task, whose texts."""
    if not ids:
        known = np.isin(example_hashes(example.texts for example in examples), seen.facts)
        return [example for example, is_known in zip(examples, known, strict=True) if not is_known]
    images = seen.images_among(id for own in ids.values() for id in own)
    return [
        example for example in examples if example.file and images.isdisjoint(ids[example.file])
    ]
