"""Reads the task, loads both models, leaves out what they have seen, and scores them."""

import numpy as np

from schemas.errors import require
from schemas.image_ids import ImageId
from schemas.io import storage
from schemas.io.files import File
from schemas.io.outputs import check_replaceable
from schemas.runtime.console import say
from schemas.runtime.html import check_page_path
from schemas.seen_data import SeenData, example_hashes
from trainer.checkpoint.checkpoints import UNKNOWN_TEXTS
from trainer.checkpoint.loading import load_pair
from trainer.config.tasks import EvaluateConfig
from trainer.engine.device import default_device, inference_precision
from trainer.engine.ranks import World
from trainer.evaluation.comparison import Comparison
from trainer.evaluation.examples import write_examples
from trainer.evaluation.intervals import paired_intervals
from trainer.inference.matching import solve
from trainer.tasks.task import Example
from trainer.tasks.validation import read_task
from trainer.tasks.vqa import Vqa, is_our_results_file


def evaluate(config: EvaluateConfig) -> None:
    if config.report:
        check_page_path(config.report)
    if config.results:
        check_replaceable(config.results, is_our_results_file)
    assert config.name != "links"
    world = World(default_device())
    precision = inference_precision(config.precision, world.device)
    task, ids = read_task(config.name, config.data, False, world)
    if isinstance(task, Vqa) and not task.is_labelled:
        require(
            config.results, "VQA's test answers are not public: give --results FILE for its server."
        )
        require(not task.skipped, "VQA's test server takes no file that lacks a question.")
    include_seen = config.include_seen or not task.is_labelled
    ours, theirs = load_pair(config.checkpoint, config.baseline, config.clip)

    unseen = _unseen(task.examples, ids, ours.seen | theirs.seen)
    seen = len(task.examples) - len(unseen)
    require(
        unseen or include_seen,
        f"a model was trained on the {'images' if ids else 'texts'} of all {seen:,} items of "
        f"{task.name}, {task.split}. "
        "Score another --split, build with --exclude, or pass --include-seen.",
    )
    task.examples = task.examples if include_seen else unseen
    matchings = task.matchings()
    require(not config.report or matchings[0].kind != "graded", f"{task.name} has no --report.")
    scored = (ours,) if theirs is ours or not task.is_labelled else (ours, theirs)
    say(f"Scoring {' and '.join(trained.name for trained in scored)} on {task.size()}.")
    found = solve([trained.model.to(world.device) for trained in scored], matchings, precision)

    metrics = [task.metrics(found[0]), task.metrics(found[-1])]
    everyone = np.ones(len(task.examples))
    scores = [{key: metric(everyone) for key, metric in side.items()} for side in metrics]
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
    comparison.print(config.json)
    if config.results and isinstance(task, Vqa):
        check_replaceable(config.results, is_our_results_file)
        storage.write_bytes(config.results, task.results_file(found[0]))
    if config.report:
        write_examples(config.report, comparison, matchings, found[0], found[-1])


def _unseen(
    examples: list[Example], ids: dict[File, list[ImageId]], seen: SeenData
) -> list[Example]:
    """Those whose image no model was trained on; in a text task, whose texts."""
    if not ids:
        known = np.isin(example_hashes(example.texts for example in examples), seen.facts)
        return [example for example, is_known in zip(examples, known, strict=True) if not is_known]
    images = seen.images_among(id for own in ids.values() for id in own)
    return [
        example for example in examples if example.file and images.isdisjoint(ids[example.file])
    ]
