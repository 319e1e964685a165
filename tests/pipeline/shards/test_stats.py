"""The `stats` command."""

import json
import shutil
from collections import Counter

from pipeline.shards.__main__ import main
from tests.support.helpers import edit_json, records, refusal


def test_stats_agree_with_the_tars(shards, capsys):
    main(["stats", str(shards), "--json"])
    for source, counts in json.loads(capsys.readouterr().out)["sources"].items():
        stored = records(shards, f"**/{source}/triplets-*.tar")
        ends = [record[end] for record in stored for end in ("head", "tail")]
        assert counts["texts"] == len({text for end in ends for text in end["texts"]})
        assert counts["images"] == len({end["id"] for end in ends if end["images"]})
        assert counts["subgraphs"] == len(records(shards, f"{source}/subgraphs-*.tar"))
        assert counts["dev"] == [record["split"] for record in stored].count("dev")
        assert counts["rejected"] == 0
        if source not in ("coco", "cc3m"):
            assert counts["by_relation"] == Counter(record["relation"] for record in stored)
            degrees = Counter(end["id"] for end in ends).values()
            assert counts["by_degree"] == Counter(map(str, degrees))
    main(["stats", str(shards)])
    table = capsys.readouterr().out
    assert "249K" in table and "conceptnet: entities by degree" in table


def test_an_unfinished_or_newer_build_is_refused(shards, tmp_path):
    assert "did not finish" in refusal(main, ["stats", str(tmp_path)])
    shutil.copy(shards / "manifest.json", tmp_path)
    edit_json(tmp_path / "manifest.json", lambda manifest: manifest.update(format_version=99))
    assert "Upgrade" in refusal(main, ["stats", str(tmp_path)])
