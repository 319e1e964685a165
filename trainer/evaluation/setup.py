"""The evaluation flow: read a task, load two models, leave out what they saw, score, report."""

import json
from itertools import compress

from schemas.errors import require
from schemas.runtime.console import say
from schemas.runtime.html import check_page_path, write_page
from trainer.checkpoint.loading import load_pair
from trainer.config.tasks import EvaluateConfig
from trainer.engine.device import default_device, inference_precision
from trainer.engine.messages import truncation_note
from trainer.engine.ranks import World
from trainer.evaluation.examples import example_sections
from trainer.evaluation.summary import Summary
from trainer.tasks.base import ModelPair, Task, task_class


def evaluate(config: EvaluateConfig) -> None:
    """Scores the checkpoint and the baseline on one task, and prints the comparison."""
    if config.report:
        check_page_path(config.report)
    device = default_device()
    precision = inference_precision(config.precision, device)
    task: Task = task_class(config.name).for_evaluation(config, World(device))
    require(task.has_report or not config.report, f"{task.name} has no --report.")
    models = ModelPair(*load_pair(config.checkpoint, config.baseline, config.clip, config.blend))

    is_seen = task.find_seen(models)
    include_seen = config.include_seen or not task.is_labelled  # a test server wants every answer
    if not include_seen:
        require(not is_seen.all(), task.all_seen_message())
        task.examples = list(compress(task.examples, ~is_seen))

    needs_baseline = task.is_labelled and models.baseline is not models.checkpoint
    scored = list(models) if needs_baseline else [models.checkpoint]
    say(f"Scoring {' and '.join(loaded.name for loaded in scored)} on {task.size()}.")
    scores = task.score([loaded.model.to(device) for loaded in scored], precision)
    summary = Summary(scores, task)

    seen = int(is_seen.sum())
    cut, alike = models.checkpoint.model.packer.count_truncated(scores.parts)
    notes = list(task.caveats(models))
    if seen:
        notes.append(_seen_note(task, seen, include_seen))
    if note := truncation_note(cut, alike):
        notes.append(note)
    heading = [*_describe(task, models, precision), *notes]
    if config.json:
        fields = {
            "task": task.name,
            "split": task.split,
            "precision": precision,
            "seen_items": seen,
            "includes_seen": include_seen and seen > 0,
            "truncated_texts": cut,
            "indistinguishable_texts": alike,
        }
        print(json.dumps(summary.to_json() | fields | task.json_fields(models, notes)))
    else:
        print("\n".join(heading))
        summary.print()
    if config.results:
        task.write_results(config.results, scores)
    if config.report:
        write_page(
            config.report,
            "trainer",
            "examples.html",
            task=task,
            models=models,
            heading=heading,
            table=summary.table(),
            sections=example_sections(scores.predictions),
        )


def _describe(task: Task, models: ModelPair, precision: str) -> list[str]:
    """Returns the lines that say what was scored, and which models are compared."""
    lines = [
        f"{task.name}, {task.split}: {task.size()}, in {precision}.",
        *task.legend,
        *(f"{role}: {m.name}, {m.fine_tuning_status}" for role, m in models._asdict().items()),
    ]
    if models.checkpoint.fine_tuning_status != models.baseline.fine_tuning_status:
        lines.append(
            "The two were not fine-tuned alike, so a difference is no evidence about "
            "pre-training. For that, fine-tune CLIP too and give it as --baseline."
        )
    return lines


def _seen_note(task: Task, seen: int, included: bool) -> str:
    """Returns a sentence on the `seen` examples, which were either `included` or left out."""
    scored = f"{len(task.examples):,} {task.unit}"
    if included:
        return f"NOT A CLEAN RESULT: a model was trained on {seen:,} of the {scored}."
    return (
        f"Scored {scored}, and left out {seen:,} that a model was trained on. This is not the "
        "official set; --include-seen scores that."
    )
