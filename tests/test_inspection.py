import json
import shutil

import pyarrow.parquet as pq
import pytest
from helpers import build, edit_json, records, refusal, write

from pipeline import graphs, subgraphs
from pipeline.shards.__main__ import main
from trainer import train

SHARD = "coco/triplets-00000.tar"


def test_stats_agree_with_the_tars(shards, capsys):
    main(["stats", str(shards), "--json"])
    for source, counts in json.loads(capsys.readouterr().out)["sources"].items():
        found = records(shards, f"**/{source}/triplets-*.tar")
        ends = [record[end] for record in found for end in ("head", "tail")]
        assert counts["texts"] == len({text for end in ends for text in end["texts"]})
        assert counts["images"] == len({end["id"] for end in ends if end["images"]})
        assert counts["subgraphs"] == len(records(shards, f"{source}/subgraphs-*.tar"))
        assert counts["dev"] == [record["split"] for record in found].count("dev")
        assert counts["rejected"] == 0


def test_a_sound_build_verifies(shards, capsys):
    main(["verify", str(shards)])
    assert "is sound" in capsys.readouterr().out


def damage(folder, how):
    data = bytearray((folder / SHARD).read_bytes())
    index = pq.read_table(folder / "index.parquet").to_pylist()
    border = [row["offset"] for row in index if row["shard"] == SHARD][3]
    if how == "deleted":
        return (folder / SHARD).unlink()
    if how == "flipped":
        data[border + 2000] ^= 1
    write(folder / SHARD, data[: {"between": border, "in a header": border + 100}.get(how)])


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("between", "cut short"),
        ("in a header", "cut short"),
        ("flipped", "CRC"),
        ("deleted", "missing"),
    ],
)
def test_verify_and_the_trainer_name_the_same_damage(shards, tmp_path, capsys, how, cause):
    folder = shutil.copytree(shards, tmp_path / "shards")
    damage(folder, how)
    refusal(main, ["verify", str(folder)])
    (fault,) = [line for line in capsys.readouterr().err.splitlines() if SHARD in line]
    assert cause in fault
    flags = [f"--shards={folder}", f"--output={tmp_path}/run", "--backbone=tiny", "--workers=1"]
    assert refusal(train.main, [*flags, "--steps=4", "--batch-size=128"]) == f"error: {fault}"


def test_damage_outside_the_records_is_found(shards, tmp_path, capsys):
    folder = shutil.copytree(shards, tmp_path / "shards")
    write(folder / SHARD, (folder / SHARD).read_bytes()[:-1] + b"x")
    refusal(main, ["verify", str(folder)])
    assert "SHA-256" in capsys.readouterr().err
    write(folder / "index.parquet", (folder / "index.parquet").read_bytes()[:-9])
    assert "index.parquet is damaged" in refusal(main, ["verify", str(folder)])


def test_verify_catches_a_build_that_leaks_or_overgrows(world, tmp_path, monkeypatch, capsys):
    def by_direction(heads, tails):
        return graphs.mix(heads, tails)

    monkeypatch.setattr(graphs, "pair_hashes", by_direction)
    monkeypatch.setattr(subgraphs, "MAX_NEIGHBOURS", 4)
    build(
        world, tmp_path, "--sources", "conceptnet", "--held-out=0.3", "--triplets-per-subgraph=40"
    )
    refusal(main, ["verify", str(tmp_path)])
    faults = capsys.readouterr().err
    assert "held out" in faults and "bounds" in faults


def test_an_unfinished_or_newer_build_is_refused(shards, tmp_path):
    assert "did not finish" in refusal(main, ["stats", str(tmp_path)])
    shutil.copy(shards / "manifest.json", tmp_path)
    edit_json(tmp_path / "manifest.json", lambda manifest: manifest.update(format_version=99))
    assert "Upgrade" in refusal(main, ["stats", str(tmp_path)])
