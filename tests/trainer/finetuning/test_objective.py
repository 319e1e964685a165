"""Checks the fine-tuning losses and their candidates against numbers worked out by hand."""

import math

import pytest
import torch

from tests.support.reference import perturbed_model
from trainer.finetuning.batches import FinetuneBatches
from trainer.finetuning.objective import FineTuning, cosent_loss
from trainer.inference.matching import Matching
from trainer.model.queries import Query

MODEL = perturbed_model()
LOGITS = [[2.0, 0.0], [1.0, 0.5]]


def loss(kind, credit):
    features = {"queries": torch.tensor(LOGITS), "candidates": torch.eye(2)}
    features |= {
        "credit": torch.tensor(credit),
        "is_right": torch.eye(2),
        "log_scale": torch.zeros(1),
    }
    return FineTuning(MODEL, kind).losses(features)["loss"].item()


def cross_entropy(right, wrong):
    return math.log(1 + math.exp(wrong - right))


def test_labels_weigh_their_right_answers():
    expected = (0.75 * cross_entropy(2, 0) + 0.25 * cross_entropy(0, 2) + cross_entropy(0.5, 1)) / 2
    assert loss("labels", [[0.9, 0.3], [0, 1]]) == pytest.approx(expected)


def test_a_gallery_is_contrasted_both_ways():
    expected = (
        cross_entropy(2, 0) + cross_entropy(0.5, 1) + cross_entropy(2, 1) + cross_entropy(0.5, 0)
    ) / 4
    assert loss("gallery", [[1.0, 0], [0, 1]]) == pytest.approx(expected)


def test_the_better_graded_pair_should_be_the_more_similar():
    assert loss("graded", [[5.0, 0], [0, 1]]) == pytest.approx(cross_entropy(2, 0.5))
    ordered = cosent_loss(torch.tensor([3.0, 1, 2]), torch.tensor([5.0, 0, 0])).item()
    assert ordered == pytest.approx(math.log(1 + math.exp(-2) + math.exp(-1)))  # ties ask nothing


def test_one_caption_of_two_images_is_right_for_both():
    queries = [Query(tail=text) for text in ("a dog", "a dog", "a cat")]
    right = [{number: 1.0} for number in range(3)]
    matching = Matching("any", queries, [[Query(str(n))] for n in range(3)], right, "gallery")
    batch = FinetuneBatches(matching, MODEL.packer, batch_size=3, labels_per_step=2, seed=0)(0)
    assert sorted(batch.is_right.sum(1).tolist()) == [1, 2, 2]
