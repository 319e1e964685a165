"""The evaluation flow: read a task, load two models, leave out what they saw, score, report."""

import json
from itertools import compress

from schemas.errors import require
from schemas.runtime.console import say
from schemas.runtime.html import check_page_path
from trainer.checkpoint.loading import load_pair
from trainer.config.tasks import EvaluateConfig
from trainer.engine.device import default_device, inference_precision
from trainer.engine.ranks import World
from trainer.evaluation.comparison import Comparison, Summary
from trainer.evaluation.examples import write_examples
from trainer.tasks.base import EvaluationTask, ModelPair
from trainer.tasks.lookup import task_class


def evaluate(config: EvaluateConfig) -> None:
    """Scores the checkpoint and the baseline on one task, and prints the comparison."""
    if config.report:
        check_page_path(config.report)
    device = default_device()
    precision = inference_precision(config.precision, device)
    task: EvaluationTask = task_class(config.name).for_evaluation(config, World(device))
    require(task.has_report or not config.report, f"{task.name} has no --report.")
    models = ModelPair(*load_pair(config.checkpoint, config.baseline, config.clip))

    is_seen = task.find_seen(models)
    include_seen = config.include_seen or not task.is_labelled  # a test server wants every answer
    if not include_seen:
        require(not is_seen.all(), task.all_seen_message())
        task.examples = list(compress(task.examples, ~is_seen))

    needs_baseline = task.is_labelled and models.baseline is not models.checkpoint
    scored = list(models) if needs_baseline else [models.checkpoint]
    say(f"Scoring {' and '.join(loaded.name for loaded in scored)} on {task.size()}.")
    scores = task.score([loaded.model.to(device) for loaded in scored], precision)

    cut, alike = models.checkpoint.model.packer.count_truncated(scores.parts)
    comparison = Comparison(
        task,
        models,
        Summary(scores, task),
        precision,
        seen_items=int(is_seen.sum()),
        includes_seen=include_seen and bool(is_seen.any()),
        truncated_texts=cut,
        indistinguishable_texts=alike,
    )
    if config.json:
        print(json.dumps(comparison.to_json()))
    else:
        comparison.print()
    if config.results:
        task.write_results(config.results, scores)
    if config.report:
        write_examples(config.report, comparison, scores.predictions)
