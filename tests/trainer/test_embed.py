"""`trainer.embed` writes the Python API's embeddings."""

import pyarrow.parquet as pq
import pytest
import torch

from tests.support.helpers import refusal, write
from trainer import api, embed


def test_a_folder_or_a_table_is_embedded_to_parquet(tasks, tuned, tmp_path, capsys):
    photos, output = tmp_path / "photos", tmp_path / "embeddings.parquet"
    images, texts = ["a/1.jpg", "2.JPG"], ["a star", "red", "x"]
    for name, source in zip(images, sorted(tasks.glob("classes/val/*/*"))[::10], strict=False):
        write(photos / name, source.read_bytes())
    write(photos / "broken.png", "")
    table = write(photos / "t.csv", "text,image\na star,a/1.jpg\na star,2.JPG\nred,\nx,gone.jpg\n")
    model = api.load(tuned)
    vectors = torch.cat(
        [model.embed_images([photos / i for i in images]), model.embed_texts(texts)]
    )
    expected = dict(zip(images + texts, vectors.tolist(), strict=True))

    flags = [f"--checkpoint={tuned}", f"--output={output}"]
    for data, items, skipped in [(photos, images, "broken.png"), (table, expected, "gone.jpg")]:
        embed.main([*flags, f"--data={data}", "--overwrite"])
        assert skipped in capsys.readouterr().err
        rows = pq.read_table(output).to_pylist()
        assert sorted(row["item"] for row in rows) == sorted(items)
        for row in rows:
            assert row["kind"] == ("image" if row["item"] in images else "text")
            assert row["embedding"] == pytest.approx(expected[row["item"]], abs=1e-2)
    assert "--overwrite" in refusal(embed.main, [*flags, f"--data={table}"])
