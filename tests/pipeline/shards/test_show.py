"""The `show` command."""

import json
import shutil

from pipeline.shards.__main__ import main
from tests.pipeline.shards.damage import SHARD, damage
from tests.support.helpers import records, refusal


def test_show_reads_only_the_record_that_is_asked_for(shards, tmp_path, capsys):
    expected = records(shards, SHARD)[2]
    folder = shutil.copytree(shards, tmp_path / "shards")
    for path in folder.glob("**/*.tar"):
        if path != folder / SHARD:
            path.unlink()
    damage(folder, "flipped bit")  # in the next record
    main(["show", str(folder), expected["key"], f"--save={tmp_path}/saved"])
    assert json.loads(capsys.readouterr().out)["tail"] == expected["tail"]
    assert (tmp_path / f"saved/{expected['key']}.jpg").read_bytes() == expected["members"]["jpg"]
    assert "no record nothing" in refusal(main, ["show", str(folder), "nothing"])


def test_show_samples_from_the_chosen_sources(shards, capsys):
    main(["show", str(shards), "--sample=5", "--source=visualsem"])
    shown = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len({row["key"] for row in shown if row["source"] == "visualsem"}) == 5
    main(["show", str(shards), "--sample=60", "--sources", "coco", "cc3m"])
    shown = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert {row["source"] for row in shown} == {"coco", "cc3m"}
    assert "cocoa is not one of" in refusal(main, ["show", str(shards), "--sources=cocoa"])
