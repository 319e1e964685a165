import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from schemas.errors import UserError
from tests.support.helpers import ROOT, python, refusal, write
from tests.support.reference import stirred_model, y_and_r
from trainer import api, embed, evaluate, export, probe, train
from trainer.checkpoint import checkpoints
from trainer.model.queries import Query

TEXTS = ["a big red circle", "a", "a small blue star!"]


@pytest.fixture(scope="module")
def lazy_images(tasks):
    return sorted(tasks.glob("classes/val/*/*"))[::10]


def test_open_clips_methods_return_y(lazy_images):
    model = api.Model(stirred_model()).eval()
    images = torch.stack([model.preprocess(Image.open(path)) for path in lazy_images])
    torch.testing.assert_close(model.encode_image(images), model.embed_images(lazy_images))
    expected = y_and_r(model.core, [Query(tail=text) for text in TEXTS])[0]
    torch.testing.assert_close(model.encode_text(model.tokenize(TEXTS)), expected)
    torch.testing.assert_close(model.embed_texts(TEXTS), expected)
    assert model.embed_texts([]).shape == (0, 64)


def test_triplets_are_completed_by_y_and_r(lazy_images):
    model = api.Model(stirred_model()).eval()
    y, _ = y_and_r(model.core, [Query("dog", "is a"), *(Query(tail=text) for text in TEXTS)])
    expected = sorted(zip((y[1:] @ y[0]).tolist(), TEXTS, strict=True), reverse=True)[:2]
    assert model.best_tails("dog", "is a", TEXTS, 2) == [
        (t, pytest.approx(s, abs=1e-5)) for s, t in expected
    ]
    _, r = y_and_r(model.core, [Query("dog", None, "cat")])
    shares = dict(
        zip(("is a", "near"), model.core.relation_logits(r)[0].softmax(0).tolist(), strict=True)
    )
    assert dict(model.best_relations("dog", "cat")) == pytest.approx(shares, abs=1e-5)
    assert len(model.best_tails(Image.open(lazy_images[0]), "near", lazy_images)) == len(
        lazy_images
    )
    with pytest.raises(UserError, match="all texts or all images"):
        model.best_tails("dog", "is a", ["cat", lazy_images[0]])
    with pytest.raises(UserError, match="a list"):
        model.embed_texts("dog")
    with pytest.raises(UserError, match=r"README\.md cannot be used"):
        model.embed_images([ROOT / "README.md"])


def test_the_readmes_example_runs(shards, lazy_images, tmp_path, monkeypatch, capsys):
    train.main(
        [f"--shards={shards}", f"--output={tmp_path}/out/run", "--backbone=tiny", "--steps=1"]
    )
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    shutil.copy(lazy_images[0], tmp_path / "dog.jpg")
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    exec(example)
    assert len(example.splitlines()) == 5 and "animal" in capsys.readouterr().out


@pytest.mark.slow
def test_stock_open_clip_loads_an_export_and_evaluate_scores_it(tasks, tuned, tmp_path, capsys):
    export.main([f"--checkpoint={tuned}", f"--output={tmp_path}"])
    assert "not empty" in refusal(export.main, [f"--checkpoint={tuned}", f"--output={tmp_path}"])
    image = next(tasks.glob("flickr/*/*.jpg"))
    script = (
        "import sys, open_clip, PIL.Image\n"
        "name = 'local-dir:' + sys.argv[1]\n"
        "model, _, transform = open_clip.create_model_and_transforms(name)\n"
        "image = model.encode_image(transform(PIL.Image.open(sys.argv[2]))[None], normalize=True)\n"
        "text = model.encode_text(open_clip.get_tokenizer(name)(['a star']), normalize=True)\n"
        "assert 'trainer' not in sys.modules\n"
        "print(*image[0].tolist(), *text[0].tolist())\n"
    )
    stock = torch.tensor([float(x) for x in python("-c", script, tmp_path, image).stdout.split()])
    towers = checkpoints.load_model(str(tuned))
    towers.projection.data.zero_()
    for model in (api.Model(towers), api.load(tmp_path, "cpu")):
        ours = torch.cat([model.embed_images([image])[0], model.embed_texts(["a star"])[0]])
        torch.testing.assert_close(ours, stock, rtol=0, atol=2e-3)
    evaluate.main(
        ["retrieval", f"--data={tasks}/flickr", "--split=all", f"--checkpoint={tmp_path}"]
    )
    table = capsys.readouterr().out
    assert "fine-tuned on retrieval" in table and "left out 384" in table


def test_a_folder_or_a_table_is_embedded_to_parquet(tuned, lazy_images, tmp_path, capsys):
    write(tmp_path / "photos/a/1.jpg", lazy_images[0].read_bytes())
    write(tmp_path / "photos/2.JPG", lazy_images[1].read_bytes())
    write(tmp_path / "photos/broken.png", "")
    table = write(
        tmp_path / "photos/t.csv", "text,image\na star,a/1.jpg\na star,2.JPG\nred,\nx,gone.jpg\n"
    )
    model = api.load(tuned)
    vectors = torch.cat(
        [model.embed_images(lazy_images[:2]), model.embed_texts(["a star", "red", "x"])]
    )
    expected = dict(zip(["a/1.jpg", "2.JPG", "a star", "red", "x"], vectors.tolist(), strict=True))
    flags = [f"--checkpoint={tuned}", f"--output={tmp_path}/e.parquet"]
    for data, count, skipped in ((tmp_path / "photos", 2, "broken.png"), (table, 5, "gone.jpg")):
        embed.main([*flags, f"--data={data}", "--overwrite"])
        rows = pq.read_table(tmp_path / "e.parquet").to_pylist()
        assert len(rows) == count and skipped in capsys.readouterr().err
        for row in rows:
            assert row["kind"] == ("image" if "." in row["item"] else "text")
            assert np.allclose(row["embedding"], expected[row["item"]], atol=1e-2)
    assert "--overwrite" in refusal(embed.main, [*flags, f"--data={table}"])


def test_the_probe_draws_bars_as_long_as_the_shares(tasks, tuned, tmp_path, browse):
    image, labels = min(tasks.glob("classes/val/red/*")), ["red", "<b>blue</b>"]
    flags = [
        str(image),
        "--labels",
        *labels,
        f"--checkpoint={tuned}",
        f"--output={tmp_path}/p.html",
    ]
    probe.main(flags)
    page = browse(tmp_path / "p.html")
    assert page.locator("h2").count() == 10 and page.locator("b").count() == 0
    assert page.locator("td", has_text="<b>blue</b> on the left and red on the right").count() == 1
    model = api.load(tuned)
    cosines = (
        model.embed_texts([f"a photo of {x}" for x in labels]) @ model.embed_images([image])[0]
    )
    bars = page.locator("table").first.locator(".bar:not(.baseline)").all()
    widths = [bar.bounding_box()["width"] / 160 for bar in bars]
    assert widths == pytest.approx((100 * cosines).softmax(0).tolist(), abs=0.01)
    assert "one or two {}" in refusal(probe.main, [*flags, "--templates", "no place"])
