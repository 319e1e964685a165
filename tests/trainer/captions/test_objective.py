"""The losses on captions equal a plain calculation, one text and one comparison at a time."""

from random import Random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from schemas.rewrites import Caption, Negation, Rewrites
from tests.support.reference import assert_same_gradients, encode, gradients, perturbed_model
from trainer.captions.batches import CaptionSample, collate, draw_sample
from trainer.captions.objective import CaptionTraining
from trainer.config.training import CaptionLosses

WEIGHTS = CaptionLosses(1, 2, 3, 4, 5, 6, image_centring=0.5)
SAMPLES = [
    CaptionSample(
        "a red ball", ("a ball that is red",), ("a blue ball", "a red hat"), (), ("owl",)
    ),
    CaptionSample("a dog", (), ("a cat",), (Negation("no cat", "no dog"),), ("a saw", "an oak")),
    CaptionSample("a red hat", ("the red hat",), (), (), ()),
    CaptionSample("a puppy", (), (), (), ()),
]
NUMBERS = [0, 7, 2, 7]  # the gallery lacks image 7, which the batch has twice


def test_the_objective_equals_the_plain_calculation():
    model, teacher = perturbed_model(), perturbed_model(seed=1)
    images = F.normalize(torch.randn(8, 64))
    gallery = images[:5]
    cache = SimpleNamespace(spread_sample=lambda _: (torch.arange(5), gallery))
    objective = CaptionTraining(model, teacher.towers, cache, WEIGHTS)
    ours = objective.losses(objective(collate(SAMPLES, images[NUMBERS], NUMBERS, model.packer)))
    ours["loss"].backward()
    our_gradients = gradients(model)

    def y(text, of=model):
        return encode(of, text)[0]

    def loses(judge, right, wrong, scale):
        return F.cross_entropy(scale * torch.stack([y(right), y(wrong)]) @ judge, torch.tensor(0))

    scale = model.towers.clip.logit_scale.exp()
    terms = {name: [] for name in WEIGHTS.weights}
    totals = []
    for sample, number in zip(SAMPLES, NUMBERS, strict=True):
        image = images[number]
        rivals = [image, *(images[n] for n in range(5) if n != number)]
        to_images = scale * torch.stack(rivals) @ y(sample.caption)
        others = [s.caption for s, n in zip(SAMPLES, NUMBERS, strict=True) if n != number]
        to_captions = scale * torch.stack([y(text) for text in [sample.caption, *others]]) @ image
        terms["caption"] += [-logits.log_softmax(0)[0] for logits in (to_images, to_captions)]
        totals.append(to_images.logsumexp(0))
        judge = image - 0.5 * gallery.mean(0)
        for negative in sample.hard_negatives:
            for text in (sample.caption, *sample.hard_positives):
                terms["hard_negative"].append(loses(judge, text, negative, scale))
            for text in sample.hard_positives:
                terms["rewording"].append(loses(y(sample.caption), text, negative, 20))
        terms["negation"] += [loses(judge, n.true, n.false, scale) for n in sample.negations]
        terms["anchor"] += [1 - y(text) @ y(text, teacher).detach() for text in sample.anchors]
    terms["hubness"] = [(total - sum(totals) / len(totals)) ** 2 for total in totals]
    expected = {name: torch.stack(values).mean() for name, values in terms.items()}
    expected["loss"] = sum(weight * x for weight, x in enumerate(expected.values(), 1))
    expected["loss"].backward()
    for name, value in expected.items():
        assert ours[name].item() == pytest.approx(value.item(), rel=1e-4), name
    assert_same_gradients(our_gradients, gradients(model))


def test_a_draw_favours_swaps_and_leaves_out_the_texts_of_losses_that_are_off():
    kinds = {kind: (kind,) for kind in ("add_object", "add_attribute", "swap_object")}
    rewrites = Rewrites((Caption("a", ("b",), kinds),), (Negation("c", "d"),), ("e",))
    draws = [draw_sample(rewrites, WEIGHTS, Random(seed)) for seed in range(400)]
    assert all(len(set(sample.hard_negatives)) == 2 for sample in draws)
    firsts = [sample.hard_negatives[0] for sample in draws]
    assert firsts.count("swap_object") / 400 == pytest.approx(6 / 8, abs=0.06)
    assert draw_sample(rewrites, CaptionLosses(caption_weight=1), Random(0)).texts == ["a"]
