"""The fine-tuning losses and their candidates, against numbers worked by hand."""

import math

import pytest
import torch

from tests.support.reference import stirred_model
from trainer.finetuning.batches import FinetuneBatches
from trainer.finetuning.objective import FineTuning, ordering_loss
from trainer.inference.matching import Matching
from trainer.model.queries import Query

MODEL = stirred_model()
LOGITS = [[2.0, 0.0], [1.0, 0.5]]


def loss(kind, worth):
    features = {"queries": torch.tensor(LOGITS), "candidates": torch.eye(2)}
    features |= {"worth": torch.tensor(worth), "right": torch.eye(2), "log_scale": torch.zeros(1)}
    return FineTuning(MODEL, kind).losses(features)["loss"].item()


def surprise(right, wrong):
    return math.log(1 + math.exp(wrong - right))


def test_labels_weigh_their_right_answers():
    expected = (0.75 * surprise(2, 0) + 0.25 * surprise(0, 2) + surprise(0.5, 1)) / 2
    assert loss("labels", [[0.9, 0.3], [0, 1]]) == pytest.approx(expected)


def test_a_gallery_is_contrasted_both_ways():
    expected = (surprise(2, 0) + surprise(0.5, 1) + surprise(2, 1) + surprise(0.5, 0)) / 4
    assert loss("gallery", [[1.0, 0], [0, 1]]) == pytest.approx(expected)


def test_the_better_graded_pair_should_be_the_more_similar():
    assert loss("graded", [[5.0, 0], [0, 1]]) == pytest.approx(surprise(2, 0.5))
    ordered = ordering_loss(torch.tensor([3.0, 1, 2]), torch.tensor([5.0, 0, 0])).item()
    assert ordered == pytest.approx(math.log(1 + math.exp(-2) + math.exp(-1)))  # ties ask nothing


def test_one_caption_of_two_images_is_right_for_both():
    queries = [Query(tail=text) for text in ("a dog", "a dog", "a cat")]
    right = [{number: 1.0} for number in range(3)]
    matching = Matching("any", queries, [[Query(str(n))] for n in range(3)], right, "gallery")
    batch = FinetuneBatches(matching, MODEL.packer, size=3, labels=2, seed=0)(0, 0, 1)
    assert sorted(batch.right.sum(1).tolist()) == [1, 2, 2]
