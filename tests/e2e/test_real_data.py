"""The main job on real samples with OpenAI's weights."""

import io
import json

import open_clip
import pytest
import torch
from PIL import Image

from schemas.io.images import open_image, resize_and_crop
from tests.support.helpers import json_lines, python, torchrun, triplets
from trainer.checkpoint.checkpoints import load_model
from trainer.inference.encoding import encode_queries
from trainer.model.backbones import start_model
from trainer.model.queries import LazyImage, Query


@pytest.fixture(scope="module")
def clip(real_data):
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")

    @torch.no_grad()
    def embed(parts):
        if isinstance(parts[0], str):
            return model.eval().encode_text(open_clip.tokenize(parts), normalize=True)
        return model.eval().encode_image(torch.stack(list(map(transform, parts))), normalize=True)

    return embed


def test_known_counts(real_shards):
    python("-m", "pipeline.shards", "verify", real_shards)
    stats = json.loads(python("-m", "pipeline.shards", "stats", real_shards, "--json").stdout)
    coco, conceptnet, cc3m = (stats["sources"][name] for name in ("coco", "conceptnet", "cc3m"))
    assert (coco["images"], coco["triplets"]) == (280, 1402)
    assert (conceptnet["triplets"], conceptnet["texts"], conceptnet["relations"]) == (
        12892,
        8888,
        17,
    )
    assert cc3m["triplets"] == 24
    assert all(counts["rejected"] == 0 for counts in stats["sources"].values())


def test_stored_images_look_like_their_originals_to_clip(real_data, real_shards, clip):
    def original(entity):
        source, id, *box = entity["id"].split(":")
        name = f"*{int(id):012d}.jpg" if source == "coco" else f"{id}.jpg"
        image = Image.open(min((real_data / source).glob(f"*/{name}")))
        return image.crop(tuple(map(int, box[0].split(",")))) if box else image

    for source in ("coco", "visual_genome"):
        found = triplets(real_shards, source)[:128]
        stored = [Image.open(io.BytesIO(r["members"][r["head"]["images"][0]])) for r in found]
        cosines = (clip(stored) * clip([original(record["head"]) for record in found])).sum(1)
        print(f"mean cosine of {len(cosines)} {source} images: {cosines.mean():.4f}")
        assert cosines.mean() >= 0.99


def test_step_0_equals_openais_clip_even_without_quickgelu_in_the_name(real_data, clip):
    model = start_model("ViT-B-32", "openai", ["is a"])
    path, text = min((real_data / "coco/train2017").iterdir()), "a man on a moped"
    image = LazyImage(path, lambda size: resize_and_crop(open_image(path.read_bytes()), size))
    y = model(model.packer.pack({"y": [Query(image), Query(tail=text), Query(text, "is a")]}))["y"]
    assert (y[0] @ clip([Image.open(path)])[0]).item() > 0.9995  # the resize rounds otherwise
    torch.testing.assert_close(y[1:], clip([text, text]), rtol=0, atol=1e-5)


def test_two_steps_of_the_main_job(real_shards, clip, tmp_path):
    backbone = "--backbone", "ViT-B-32-quickgelu", "--pretrained", "openai"
    sizes = "--steps", 2, "--batch-size", 32
    torchrun("trainer/train.py", "--shards", real_shards, "--output", tmp_path, *backbone, *sizes)
    first, second = json_lines(tmp_path / "metrics.jsonl")
    assert abs(first["kd"]) < 0.01 and second["kd"] > first["kd"]
    assert all(0 < row[name] < 10 for row in (first, second) for name in ("e2e", "e2r", "g2e"))
    y = encode_queries(load_model(str(tmp_path)), [Query(tail="a dog on a beach")]).cpu()
    assert 0.97 < (y @ clip(["a dog on a beach"]).T).item() < 1
    for weights in tmp_path.glob("checkpoints/*/*.safetensors"):  # 2.4 GB
        weights.unlink()


def evaluated(*flags):
    return json.loads(python("-m", "trainer.evaluate", *flags, "--precision=fp32", "--json").stdout)


def test_known_retrieval_scores(real_data):
    result = evaluated("retrieval", "--data", real_data / "flickr")
    assert result["size"] == "101 images, 505 captions"
    expected = [90.10, 100, 100, 81.39, 96.63, 98.61]
    assert list(result["checkpoint"].values()) == pytest.approx(expected, abs=0.006)


def test_known_sugarcrepe_scores(real_data):
    paths = "--data", real_data / "sugarcrepe", "--images", real_data / "coco/val2017"
    result = evaluated("sugarcrepe", *paths)
    assert result["items"] == 579
    assert result["checkpoint"]["accuracy"] == pytest.approx(100 * 418 / 579)
    assert result["checkpoint"]["mean_of_files"] == pytest.approx(67.51, abs=0.006)
