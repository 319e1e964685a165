"""Texts and images that the model cannot tell apart do not compete with each other."""

import numpy as np
import pytest
import torch

from tests.support.helpers import photo, photos, write
from tests.support.task_readers import read
from trainer.inference.matching import match
from trainer.tasks import imagenet


def scores(task, vector_of):
    """The task's metrics for a model that embeds each query as `vector_of` says."""
    results = [
        match(matching, torch.stack([vector_of(query.parts[0]) for query in matching.all_queries]))
        for matching in task.matchings()
    ]
    weights = np.ones(len(task.examples))
    return {name: task.scale * metric(weights) for name, metric in task.metrics(results).items()}


def test_forty_images_with_ten_captions_can_all_be_right(tmp_path):
    photos(tmp_path, *(f"{n}.png" for n in range(40)))
    write(tmp_path / "40.png", photo(0))  # a copy
    rows = [f"{n}.png,{'Scarf' if n % 3 else 'scarf'} {n % 10}\n" for n in range(41)]
    task = read("retrieval", write(tmp_path / "t.csv", "image,text\n" + "".join(rows)))

    def kind(part):
        return int(part[-1] if isinstance(part, str) else part.key.name[-5])

    assert set(scores(task, lambda part: torch.eye(10)[kind(part)]).values()) == {100}
    shifted = scores(task, lambda part: torch.eye(10)[kind(part) - isinstance(part, str)])
    assert shifted["image_to_text_r1"] == shifted["text_to_image_r1"] == 0


@pytest.mark.parametrize(("is_whole", "expected"), [(False, 100), (True, 99.8)])
def test_imagenets_two_missiles(tmp_path, is_whole, expected):
    """open_clip takes the first of two equal classes, so on all 1,000 two images must be wrong."""
    names = imagenet.class_names()
    chosen = [id for id in names if is_whole or names[id] in ("missile", "tench")]
    for id in chosen:
        write(tmp_path / f"val/{id}/1.png", photo(0))
    task = read("classification", tmp_path, templates=("{}",))
    words = list(names.values())

    def vector_of(part):
        word = part if isinstance(part, str) else names[part.key.name.split("/")[-2]]
        return (torch.arange(1000) == words.index(word)).float()

    assert scores(task, vector_of)["top1"] == pytest.approx(expected)
