"""`trainer.export` writes towers that open_clip loads without this package."""

import pytest
import torch

from tests.support.helpers import python, refusal
from trainer import api, evaluate, export
from trainer.checkpoint import checkpoints

EMBED_WITH_OPEN_CLIP = """
import sys, open_clip, PIL.Image
name = 'local-dir:' + sys.argv[1]
model, _, transform = open_clip.create_model_and_transforms(name)
image = model.encode_image(transform(PIL.Image.open(sys.argv[2]))[None], normalize=True)
text = model.encode_text(open_clip.get_tokenizer(name)(['a star']), normalize=True)
assert 'trainer' not in sys.modules
print(*image[0].tolist(), *text[0].tolist())
"""


@pytest.mark.slow
def test_stock_open_clip_loads_an_export_and_evaluate_scores_it(tasks, tuned, tmp_path, capsys):
    flags = [f"--checkpoint={tuned}", f"--output={tmp_path}"]
    export.main(flags)
    assert "not empty" in refusal(export.main, flags)

    image = next(tasks.glob("flickr/*/*.jpg"))
    printed = python("-c", EMBED_WITH_OPEN_CLIP, tmp_path, image).stdout
    expected = torch.tensor([float(x) for x in printed.split()])
    without_fusion = checkpoints.load_model(str(tuned))
    without_fusion.projection.data.zero_()
    for model in (api.Model(without_fusion), api.load(tmp_path, "cpu")):
        actual = torch.cat([model.embed_images([image])[0], model.embed_texts(["a star"])[0]])
        torch.testing.assert_close(actual, expected, rtol=0, atol=2e-3)

    # The export remembers its task and its training images.
    evaluate.main(
        ["retrieval", f"--data={tasks}/flickr", "--split=all", f"--checkpoint={tmp_path}"]
    )
    table = capsys.readouterr().out
    assert "fine-tuned on retrieval" in table
    assert "left out 384" in table
