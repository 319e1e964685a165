"""The `verify` command."""

import shutil

import pytest

from pipeline.graph import splits, subgraphs
from pipeline.shards.__main__ import main
from schemas.runtime.hashing import mix
from tests.pipeline.shards.damage import SHARD, damage
from tests.support.helpers import build, edit_json, refusal, write
from trainer import train


def test_an_undamaged_build_passes(shards, capsys):
    main(["verify", str(shards)])
    assert "passed verification" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("cut between records", "cut short"),
        ("cut in a header", "cut short"),
        ("flipped bit", "CRC"),
        ("deleted", "missing"),
    ],
)
@pytest.mark.slow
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


def test_verify_catches_a_build_that_leaks_or_has_oversized_subgraphs(
    world, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(splits, "pair_hashes", mix)  # which depends on the direction
    monkeypatch.setattr(subgraphs, "MAX_NEIGHBOURS", 4)
    build(
        world, tmp_path, "--sources", "conceptnet", "--held-out=0.3", "--triplets-per-subgraph=40"
    )
    refusal(main, ["verify", str(tmp_path)])
    faults = capsys.readouterr().err
    assert "held out" in faults and "bounds" in faults


def test_counts_that_do_not_add_up_are_found(shards, tmp_path, capsys):
    folder = shutil.copytree(shards, tmp_path / "shards")
    edit_json(folder / "manifest.json", lambda manifest: manifest["sources"]["coco"].update(read=1))
    assert "1 fault" in refusal(main, ["verify", str(folder)])
    assert "counts for coco do not add up" in capsys.readouterr().err
