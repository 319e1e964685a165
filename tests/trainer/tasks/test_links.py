"""Link prediction against plain loops over the tars and the public API."""

import io
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.helpers import encoded, records, refusal, triplets, write
from tests.support.own_graphs import IN_ORDER
from tests.support.own_graphs import build as build_graph
from tests.support.runs import links
from trainer import api, evaluate, train
from trainer.evaluation import link_ranks
from trainer.inference import ranking


@pytest.fixture(scope="module")
def run(shards, tmp_path_factory):
    output = tmp_path_factory.mktemp("links")
    flags = ["--backbone=tiny", "--steps=20", "--reverse"]
    train.main([f"--shards={shards}", f"--output={output}", *flags])
    return output


def middle_rank(scores, answer):
    rivals = [score for id, score in scores.items() if id != answer]
    return 1 + sum(x > scores[answer] for x in rivals) + rivals.count(scores[answer]) / 2


@pytest.mark.parametrize(
    ("source", "split", "flags"),
    [("conceptnet", "test", []), ("visualsem", "dev", ["--by-picture"])],
)
def test_ranks_equal_the_plain_calculation(shards, run, capsys, monkeypatch, source, split, flags):
    monkeypatch.setattr(ranking, "MAX_SCORES_IN_MEMORY", 700)
    flags = [f"--checkpoint={run}", f"--split={split}", f"--subset={source}", "--heads", *flags]
    result = links(capsys, shards, *flags)
    model, found, parts = api.load(run), triplets(shards, source), {}
    for record in found:
        for end in (record["head"], record["tail"]):
            jpeg = "--by-picture" in flags and record["members"][end["images"][0]]
            parts[end["id"]] = Image.open(io.BytesIO(jpeg)) if jpeg else end["texts"][0]
    facts = [(r["head"]["id"], r["relation"], r["tail"]["id"], r["split"]) for r in found]
    facts += [
        (r["nodes"][e["head"]]["id"], e["relation"], r["nodes"][e["tail"]]["id"], "subgraph")
        for r in records(shards, f"{source}/subgraphs-*")
        for e in r["edges"]
    ]
    both = [*facts, *((t, f"inverse of {r}", h, s) for h, r, t, s in facts)]
    counts = Counter((r, t) for _, r, t, s in both if s == "train")
    expected = {"checkpoint": [], "frequency": []}
    without_self = {"checkpoint": [], "frequency": []}
    for head, relation, tail, _ in (fact for fact in both if fact[3] == split):
        out = {t for h, r, t, _ in both if (h, r) == (head, relation) and t != tail}
        left = [id for id in parts if id not in out]
        best = model.best_tails(parts[head], relation, [parts[id] for id in left], len(left))
        cosines = {id(part): cosine for part, cosine in best}
        for role, scores in (
            ("checkpoint", {n: cosines[id(parts[n])] for n in left}),
            ("frequency", {n: counts[relation, n] for n in left}),
        ):
            expected[role].append(middle_rank(scores, tail))
            without_self[role].append(middle_rank(scores | {head: -9}, tail))
    for role, ranks in expected.items():
        ranks, tolerance = np.array(ranks), 0.02 if "--by-picture" in flags else 1e-5  # two resizes
        figures = {f"hits{k}": (ranks <= k).mean() for k in (1, 3, 10)}
        figures |= {"mrr": (1 / ranks).mean(), "head_mrr": (1 / ranks[len(ranks) // 2 :]).mean()}
        figures["mrr_without_self"] = (1 / np.array(without_self[role])).mean()
        assert {k: result[role][k] for k in figures} == pytest.approx(figures, abs=tolerance)
    asked = [(h, r, t) for h, r, t, s in facts if s == split]
    own = {r for _, r, _, _ in facts}
    guesses = [
        next(name for name, _ in model.best_relations(parts[h], parts[t], 99) if name in own)
        for h, _, t in asked
    ]
    right = np.mean([guess == r for guess, (_, r, _) in zip(guesses, asked, strict=True)])
    assert result["checkpoint"]["relation_accuracy"] == pytest.approx(right, abs=1e-6 + tolerance)
    by_relation = result["sources"][source]["relations"]
    assert {name: r["items"] for name, r in by_relation.items()} == Counter(r for _, r, _ in asked)
    assert result["sources"][source]["entities"] == len(parts) and not result["notes"]


def test_a_small_graph_by_hand(tmp_path, capsys, monkeypatch):
    """Seven entities. Less a known tail and the answer, each question has five rivals."""
    write(tmp_path / "in/train.csv", "a,r,b\nd,r,b\ne,r,b\nd,r,c\nf,r,g\nf,s,g\n")
    write(tmp_path / "in/test.csv", "a,r,c\ne,r,e\n")
    shards = build_graph(tmp_path / "in", tmp_path / "shards", *IN_ORDER)
    monkeypatch.setattr(
        link_ranks,
        "encode_queries_by_model",
        lambda models, qs, _: [torch.ones(len(qs), 2) for _ in models],
    )
    result = links(capsys, shards, "--backbone=tiny")
    assert result["checkpoint"]["mrr"] == pytest.approx(1 / 3.5)  # all tie
    assert result["checkpoint"]["mrr_without_self"] == pytest.approx(
        (1 / 3 + 0) / 2
    )  # a loop misses
    # c and g each complete r once, so c has the rank 1.5, and e ties with the last four.
    usual = {"mrr": (1 / 1.5 + 1 / 4.5) / 2, "hits1": 0, "hits3": 0.5, "hits10": 1}
    others = {"mrr_without_self": 1 / 1.5 / 2, "relation_accuracy": 1}
    assert result["frequency"] == pytest.approx(usual | others) and not result["heads_ranked"]
    assert "no dev triplets" in refusal(links, capsys, shards, "--split=dev")
    assert "dev, test" in refusal(links, capsys, shards, "--split=train")


def test_the_table_has_every_graph_and_says_which_ends_were_ranked(shards, run, capsys):
    evaluate.main(["links", f"--data={shards}", f"--checkpoint={run}"])
    table = capsys.readouterr().out
    assert "tails only, not heads" in table and "is used for" in table
    assert table.count("mrr by relation") == 3 and "visual_genome: " in table


def test_an_entity_with_the_answers_text_is_no_rival(tmp_path, capsys, monkeypatch):
    write(tmp_path / "in/entities.csv", "id,text\nh1,cup\nh2,Cup\nt1,red\nt2,RED\nt3,small\n")
    write(tmp_path / "in/train.csv", "head,relation,tail\nh2,is,t3\nt3,is,t2\n")
    write(tmp_path / "in/test.csv", "head,relation,tail\nh1,is,t1\n")
    monkeypatch.setattr(
        link_ranks,
        "encode_queries_by_model",
        lambda models, qs, _: [torch.ones(len(qs), 2) for _ in models],
    )
    result = links(capsys, build_graph(tmp_path / "in", tmp_path / "shards"), "--backbone=tiny")
    figures = result["checkpoint"]  # the only rivals are the two cups
    assert (figures["mrr"], figures["mrr_without_self"]) == pytest.approx((1 / 2, 1))


def test_rivals_have_the_answers_modality(tmp_path, capsys):
    """Every count ties at 0, so the answer's rank is the middle of the three other images."""
    for name, colour in zip("abcd", ("red", "green", "blue", "white"), strict=True):
        write(tmp_path / f"in/{name}.jpg", encoded(Image.new("RGB", (20, 20), colour)))
    write(tmp_path / "in/train.csv", "a.jpg,r,x\nb.jpg,r,y\nc.jpg,r,z\n")
    write(tmp_path / "in/test.csv", "x,s,d.jpg\n")
    shards = build_graph(tmp_path / "in", tmp_path / "shards", *IN_ORDER)
    result = links(capsys, shards, "--backbone=tiny")
    assert result["frequency"]["mrr"] == pytest.approx(1 / 2.5)


def test_sources_are_chosen_as_in_the_build(shards, run, capsys):
    result = links(capsys, shards, f"--checkpoint={run}", "--sources", "visualsem", "conceptnet")
    assert set(result["sources"]) == {"visualsem", "conceptnet"}
    assert result["items"] == sum(found["items"] for found in result["sources"].values())
