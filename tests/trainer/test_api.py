"""The Python API gives the reference's outputs."""

import re
import shutil

import pytest
import torch
from PIL import Image

from schemas.errors import UserError
from tests.support.helpers import ROOT
from tests.support.reference import perturbed_model, y_and_r
from trainer import api, train
from trainer.checkpoint import checkpoints
from trainer.model.queries import LazyImage, Query

TEXTS = ["a big red circle", "a", "a small blue star!"]


@pytest.fixture(scope="module")
def image_paths(tasks):
    return sorted(tasks.glob("classes/val/*/*"))[::10]


@pytest.fixture(scope="module")
def model():
    return api.Model(perturbed_model()).eval()


def ranking(items, scores, top=5):
    """Returns what a `best_` method should, for items with these scores."""
    best = sorted(zip(scores.tolist(), items, strict=True), reverse=True)[:top]
    return [(item, pytest.approx(score, abs=1e-5)) for score, item in best]


def reference_tails(core, head, relation, texts, top=5):
    y, _ = y_and_r(core, [Query(head, relation), *(Query(tail=text) for text in texts)])
    return ranking(texts, y[1:] @ y[0], top)


def reference_relations(core, head, tail):
    _, r = y_and_r(core, [Query(head, None, tail)])
    return ranking(core.config.relations, core.relation_logits(r)[0].softmax(0))


def test_open_clips_methods_return_y(model, image_paths):
    images = torch.stack([model.preprocess(Image.open(path)) for path in image_paths])
    torch.testing.assert_close(model.encode_image(images), model.embed_images(image_paths))
    expected, _ = y_and_r(model.core, [Query(tail=text) for text in TEXTS])
    torch.testing.assert_close(model.encode_text(model.tokenize(TEXTS)), expected)
    torch.testing.assert_close(model.embed_texts(TEXTS), expected)
    assert model.embed_texts([]).shape == (0, 64)


def test_triplets_of_texts_are_completed_by_y_and_r(model):
    expected = reference_tails(model.core, "dog", "is a", TEXTS, top=2)
    assert model.best_tails("dog", "is a", TEXTS, top=2) == expected
    assert model.best_relations("dog", "cat") == reference_relations(model.core, "dog", "cat")


def test_a_pil_image_and_a_path_are_images_in_a_triplet(model, image_paths):
    images = [LazyImage.from_path(str(path)) for path in image_paths]
    y, _ = y_and_r(model.core, [Query(images[0], "near"), *(Query(tail=i) for i in images)])
    tails = model.best_tails(Image.open(image_paths[0]), "near", image_paths)
    assert tails == ranking(image_paths, y[1:] @ y[0])


def test_bad_input_raises_a_user_error(model, image_paths):
    with pytest.raises(UserError, match="all texts or all images"):
        model.best_tails("dog", "is a", ["cat", image_paths[0]])
    with pytest.raises(UserError, match="a list"):
        model.embed_texts("dog")
    with pytest.raises(UserError, match=r"README\.md cannot be used"):
        model.embed_images([ROOT / "README.md"])


def test_the_readmes_example_prints_the_trained_models_outputs(
    shards, image_paths, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(image_paths[0], "dog.jpg")
    # One step at this rate moves Y far from CLIP's, so the wrong weights would show.
    training = ["--backbone=tiny", "--steps=1", "--batch-size=8", "--new-lr=0.05"]
    train.main([f"--shards={shards}", "--output=out/run", *training])
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (example,) = [block for block in blocks if "trainer.api" in block]
    printed = []
    with monkeypatch.context() as patch:
        patch.setattr(api, "default_device", lambda: torch.device("cpu"))  # to compare in fp32
        exec(example, {"print": printed.append})

    cosines, tails, relations = printed
    core = checkpoints.load_model("out/run")
    entities = [LazyImage.from_path("dog.jpg"), "a dog", "a cat"]
    y, _ = y_and_r(core, [Query.alone(entity) for entity in entities])
    torch.testing.assert_close(cosines, y[:1] @ y[1:].T)
    assert tails == reference_tails(core, "dog", "is a", ["animal", "vehicle", "fruit"])
    assert relations == reference_relations(core, "wheel", "car")
