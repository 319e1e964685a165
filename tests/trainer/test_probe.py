"""`trainer.probe` charts the softmax over each template's prompts."""

from pathlib import Path

import pytest

from tests.support.helpers import refusal
from trainer import api, probe

FULL_BAR_PIXELS = 160


def test_a_template_takes_each_label_or_each_ordered_pair_and_keeps_its_other_characters():
    config = probe.ProbeConfig(Path("x.jpg"), ("a", "{}", "a"), ("100% {} {x}", "{} on {}"))
    assert probe.prompts_by_template(config) == {
        "100% {} {x}": ["100% a {x}", "100% {} {x}"],
        "{} on {}": ["a on {}", "{} on a"],
    }
    assert "one or two {}" in refusal(probe.main, ["x.jpg", "--labels", "a", "b", "--templates=c"])


def test_the_bars_are_as_long_as_the_probabilities(tasks, tuned, tmp_path, browse):
    image = min(tasks.glob("classes/val/red/*"))
    labels = ["red", "<b>blue</b>"]
    output = tmp_path / "probe.html"
    probe.main([str(image), "--labels", *labels, f"--checkpoint={tuned}", f"--output={output}"])
    page = browse(output)
    assert page.locator("h2").count() == 10
    assert page.locator("b").count() == 0  # the labels are escaped
    assert page.locator("td", has_text="<b>blue</b> on the left and red on the right").count() == 1

    prompts = [f"a photo of {label}" for label in labels]
    for model, kind in [
        (api.load(tuned), ":not(.baseline)"),
        (api.load(backbone="tiny"), ".baseline"),
    ]:
        cosines = model.embed_texts(prompts) @ model.embed_images([image])[0]
        bars = page.locator("table").first.locator(f".bar{kind}").all()
        widths = [bar.bounding_box()["width"] / FULL_BAR_PIXELS for bar in bars]
        assert widths == pytest.approx((100 * cosines).softmax(0).tolist(), abs=0.01)
