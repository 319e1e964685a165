import json
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest

from pipeline.graph import splits, subgraphs
from pipeline.shards.__main__ import main
from schemas.runtime.hashing import mix
from tests.support.helpers import build, edit_json, records, refusal, write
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
        if source not in ("coco", "cc3m"):
            assert counts["by_relation"] == Counter(record["relation"] for record in found)
            degrees = Counter(end["id"] for end in ends).values()
            assert counts["by_degree"] == Counter(map(str, degrees))
    main(["stats", str(shards)])
    table = capsys.readouterr().out
    assert "249K" in table and "conceptnet: entities by degree" in table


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


def test_verify_catches_a_build_that_leaks_or_overgrows(world, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(splits, "pair_hashes", mix)  # which depends on the direction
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


def test_show_reads_only_the_record_that_is_asked_for(shards, tmp_path, capsys):
    expected = records(shards, SHARD)[2]
    folder = shutil.copytree(shards, tmp_path / "shards")
    for path in folder.glob("**/*.tar"):
        if path != folder / SHARD:
            path.unlink()
    damage(folder, "flipped")  # in the next record
    main(["show", str(folder), expected["key"], f"--save={tmp_path}/saved"])
    assert json.loads(capsys.readouterr().out)["tail"] == expected["tail"]
    assert (tmp_path / f"saved/{expected['key']}.jpg").read_bytes() == expected["members"]["jpg"]
    assert "no record nothing" in refusal(main, ["show", str(folder), "nothing"])
    main(["show", str(shards), "--sample=5", "--source=visualsem"])
    shown = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len({row["key"] for row in shown if row["source"] == "visualsem"}) == 5
    main(["show", str(shards), "--sample=60", "--sources", "coco", "cc3m"])
    shown = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert {row["source"] for row in shown} == {"coco", "cc3m"}
    assert "cocoa is not one of" in refusal(main, ["show", str(shards), "--sources=cocoa"])


def test_the_report_draws_records_and_keeps_text_as_text(loose, tmp_path, browse):
    hostile = "<script>alert(1)</script><img src=x> &amp;"
    for caption in loose.glob("cc3m/*/*.txt"):
        write(caption, hostile)
    write(min(loose.glob("cc3m/*/*.jpg")), "")
    shards = build(loose, tmp_path / "shards")
    main(["report", str(shards), f"--output={tmp_path}/report.html"])
    page = browse(tmp_path / "report.html")
    assert page.locator("script").count() == 0
    assert page.locator("#cc3m .triplet", has_text=hostile).count() == 12
    stored = {record["key"]: record for record in records(shards, "visual_genome/triplets-*")}
    for triplet in page.locator("#visual_genome .triplet").all():
        assert triplet.inner_text().split()[0] == stored[triplet.get_attribute("title")]["relation"]
        assert triplet.locator("img").count() == 2
    for drawing in page.locator("svg").all():
        boxes = {tuple(node.bounding_box().values()) for node in drawing.locator(".node").all()}
        assert len(boxes) == drawing.locator("line").count() + 1
    assert page.locator("svg").count() == 12 and page.locator(".distribution .bar").count() > 10
    assert "image_empty" in page.locator("#rejects").inner_text()
