"""The scores of SugarCrepe and SugarCrepe++ equal a plain count, with the image and blind."""

import json
from statistics import mean

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from schemas.errors import UserError
from tests.support.helpers import edit_json, write
from tests.support.task_readers import read
from trainer.inference import ranking
from trainer.inference.matching import match


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("name", "chance"), [("sugarcrepe", 1 / 2), ("sugarcrepe_pp", 1 / 3)])
def test_the_scores_equal_a_plain_count(tasks, monkeypatch, name, chance, seed):
    """Hard negatives lean away from the images, by the seed, so that each blind score can win."""
    monkeypatch.setattr(ranking, "MAX_SCORES_IN_MEMORY", 500)
    torch.manual_seed(seed)
    task = read(name, tasks / name, images=str(tasks / "coco"))
    task.examples = [
        example._replace(
            texts=tuple(f"{n} {position}" for position in range(len(example.texts))),
            file=task.examples[n % 9].file,  # so that images repeat, and not equally often
        )
        for n, example in enumerate(task.examples)
    ]
    common = F.normalize(torch.randn(8), dim=0)
    images = {e.image: F.normalize(torch.randn(8) + 2 * common, dim=0) for e in task.examples}
    vectors = dict(images)
    for *true_texts, negative in (example.texts for example in task.examples):
        vectors |= {text: F.normalize(torch.randn(8), dim=0) for text in true_texts}
        vectors[negative] = F.normalize(torch.randn(8) - (seed - 2) * 0.4 * common, dim=0)

    def is_right(example, image):
        *true_scores, negative_score = (vectors[text] @ image for text in example.texts)
        return float(min(true_scores) > negative_score)

    def mean_of_files(score):
        files = {example.group for example in task.examples}
        return mean(mean(score(e) for e in task.examples if e.group == file) for file in files)

    def with_other_images(example):
        return mean(is_right(example, v) for image, v in images.items() if image != example.image)

    seeing = mean_of_files(lambda example: is_right(example, images[example.image]))
    with_mean_image = mean_of_files(lambda example: is_right(example, sum(images.values())))
    blind = max(with_mean_image, mean_of_files(with_other_images), chance)

    results = [
        match(matching, torch.stack([vectors[query.parts[0]] for query in matching.all_queries]))
        for matching in task.matchings()
    ]
    metrics = task.metrics(results)
    found = [metrics[name](np.ones(len(task.examples))) for name in list(metrics)[:3]]
    assert found == pytest.approx([seeing, blind, seeing - blind])


def test_sugarcrepe_pp_lists_an_item_without_a_paraphrase(tasks, tmp_path):
    for path in (tasks / "sugarcrepe_pp/data").iterdir():
        write(tmp_path / path.name, path.read_bytes())
    edit_json(tmp_path / "swap_obj.json", lambda items: items[1].pop("caption2"))
    task = read("sugarcrepe_pp", tmp_path, images=str(tasks / "coco"))
    assert task.skipped == [(f"{tmp_path.name}/swap_obj.json, item 2", "it lacks a field")]
    first = json.loads((tmp_path / "replace_att.json").read_text())[0]
    caption = first["caption"].strip()
    assert task.examples[0].texts == (caption, f"a drawing of {caption}", first["negative_caption"])


def test_sugarcrepes_files_do_not_pass_for_those_of_sugarcrepe_pp(tasks):
    with pytest.raises(UserError, match=r"replace_att\.json is not laid out"):
        read("sugarcrepe_pp", tasks / "sugarcrepe", images=str(tasks / "coco"))
