"""VisualSem's nodes, tuples, glosses and images."""

import json
import shutil

from tests.support.helpers import (
    build,
    edit_json,
    records,
    refusal,
    rejects,
    report,
    triplets,
    write,
)


def build_visualsem(data, *flags):
    return build(data, data.parent / "shards", "--sources", "visualsem", *flags)


def test_the_key_is_the_tail_and_each_end_has_english_glosses_and_one_image(loose):
    stored = triplets(build_visualsem(loose), "visualsem")
    for record in stored:
        head, tail = (record[end]["texts"][0].split()[1:-1] for end in ("head", "tail"))
        assert len(head) == 3  # "a small red circle figure"
        expected = {"is a": head[2:], "has the property": head[1:2]}
        assert tail == expected.get(record["relation"], [tail[0], *head[1:]])
        for end in ("head", "tail"):
            assert len(record[end]["texts"]) == 2 and "une forme" not in record[end]["texts"]
            assert record[end]["images"][0] in record["members"]
        assert len(record["members"]) == 2
    assert len(stored) == 96 + 6 + 8  # one for each node


def test_the_relation_is_drawn_first_so_that_rare_ones_survive(loose):
    ids = list(json.loads((loose / "visualsem/nodes.v2.json").read_text()))
    tuples = {tail: [{"s": head, "r": "RelatedTo"} for head in ids] for tail in ids[:40]}
    tuples[ids[50]] = [{"s": head, "r": "MadeOf"} for head in ids]
    write(loose / "visualsem/tuples.v2.json", json.dumps(tuples))
    relations = [record["relation"] for record in triplets(build_visualsem(loose), "visualsem")]
    assert 35 < relations.count("is made of") < 75  # half of 110; by edge it would be 3


def test_ids_with_dots_stay_apart(loose):
    for path in (*loose.glob("visualsem/*.json"), *loose.glob("visualsem/gloss_files/*")):
        path.write_text(path.read_text().replace("bn:", "dog.n."))
    assert len(records(build_visualsem(loose, "--held-out=0"), "visualsem/triplets-*.tar")) == 110


def test_unwanted_and_bad_tuples_are_counted(loose):
    def change(tuples):
        first = next(iter(tuples.values()))
        first += [{"s": first[0]["s"], "r": "AlsoSee"}, {"s": "bn:gone", "r": "IsA"}, {"r": "IsA"}]

    edit_json(loose / "visualsem/tuples.v2.json", change)
    counts = report(build_visualsem(loose), "visualsem")
    assert counts["left_out"]["other_relation"] == 1
    assert counts["rejected"] == {"node_unknown": 1, "tuple_malformed": 1}


def test_a_missing_image_is_listed(loose):
    node = next(iter(json.loads((loose / "visualsem/nodes.v2.json").read_text()).values()))
    for name in set(node["ims"]):
        (loose / f"visualsem/images/{name[:2]}/{name}.jpg").unlink()
    rejected = rejects(build_visualsem(loose))
    assert {(r["reason"], r["file"][-44:-4] in node["ims"]) for r in rejected} == {
        ("image_missing", True)
    }


def test_a_trial_build_reads_only_the_start_of_the_image_archive(world, tmp_path):
    def images_in_trial(limit):
        shards = build(world, tmp_path / str(limit), "--sources=visualsem", f"--limit={limit}")
        assert rejects(shards) == []
        return [len(record["members"]) for record in triplets(shards, "visualsem")]

    assert set(images_in_trial(5)) == {2}  # 250 members, which is all of the archive
    assert min(images_in_trial(2)) < 2  # a node whose image comes later keeps only its glosses


def test_a_login_page_and_a_wrong_folder_are_named_before_any_shard_is_written(loose):
    write(loose / "visualsem/nodes.v2.json", "\n<!DOCTYPE html><title>Log in</title>")
    assert "nodes.v2.json is a web page" in refusal(build, loose, loose.parent / "shards")
    shutil.rmtree(loose / "visualsem/images")
    assert "holds no images" in refusal(build, loose, loose.parent / "shards")
    assert not list(loose.parent.glob("shards/**/*.tar"))


def test_the_real_fragments_parse_and_yield_nothing(real_data, tmp_path):
    shutil.copytree(real_data / "visualsem_fragments", tmp_path / "data/visualsem")
    write(tmp_path / "data/visualsem/images/00/00.jpg", "")
    message = refusal(build_visualsem, tmp_path / "data")
    assert "5 of 5 rows" in message and "node_unknown" in message
