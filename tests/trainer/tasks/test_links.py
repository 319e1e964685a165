"""Link prediction against plain loops over the tars and the public API."""

from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from schemas.io.images import load_stored
from tests.support.helpers import encoded, records, refusal, triplets, write
from tests.support.own_graphs import IN_ORDER
from tests.support.own_graphs import build as build_graph
from tests.support.runs import links
from trainer import api, evaluate, train
from trainer.inference import ranking
from trainer.tasks.links import predictors


@pytest.fixture(scope="module")
def run(shards, tmp_path_factory):
    output = tmp_path_factory.mktemp("links")
    flags = ["--backbone=tiny", "--steps=10", "--reverse"]
    train.main([f"--shards={shards}", f"--output={output}", *flags])
    return output


@pytest.fixture
def all_tie(monkeypatch):
    """Makes every model embed everything as the same vector."""

    def encode(models, queries, precision):
        return [torch.ones(len(queries), 2) for _ in models]

    monkeypatch.setattr(predictors, "encode_queries_by_model", encode)


def middle_rank(scores, answer):
    others = [score for id, score in scores.items() if id != answer]
    return 1 + sum(x > scores[answer] for x in others) + others.count(scores[answer]) / 2


def read_graph(shards, source, image_size):
    """Returns each entity's first text, or its image if a size is given, and all facts."""
    parts, facts = {}, []
    for record in triplets(shards, source):
        head, tail = record["head"], record["tail"]
        facts.append((head["id"], record["relation"], tail["id"], record["split"]))
        for entity in (head, tail):
            if image_size:  # resized here as the task does, since the API's resizing differs
                jpeg = record["members"][entity["images"][0]]
                parts[entity["id"]] = Image.fromarray(load_stored(jpeg, image_size))
            else:
                parts[entity["id"]] = entity["texts"][0]
    for record in records(shards, f"{source}/subgraphs-*"):
        ids = [node["id"] for node in record["nodes"]]
        for edge in record["edges"]:
            facts.append((ids[edge["head"]], edge["relation"], ids[edge["tail"]], "subgraph"))
    return parts, facts


def plain_metrics(facts, split, entities, scores_of):
    """Ranks tails and heads one at a time. `scores_of` returns a score for each candidate."""
    both_ways = [*facts, *((t, f"inverse of {r}", h, s) for h, r, t, s in facts)]
    ranks, without_self = [], []
    for head, relation, tail, _ in (fact for fact in both_ways if fact[-1] == split):
        other_tails = {t for h, r, t, _ in both_ways if (h, r) == (head, relation) and t != tail}
        scores = scores_of(head, relation, [id for id in entities if id not in other_tails])
        ranks.append(middle_rank(scores, tail))
        without_self.append(middle_rank(scores | {head: -np.inf}, tail))
    ranks = np.array(ranks)
    return {
        **{f"hits{k}": (ranks <= k).mean() for k in (1, 3, 10)},
        "mrr": (1 / ranks).mean(),
        "head_mrr": (1 / ranks[len(ranks) // 2 :]).mean(),
        "mrr_without_self": (1 / np.array(without_self)).mean(),
    }


@pytest.mark.parametrize(
    ("source", "split", "flags"),
    [("conceptnet", "test", []), ("visualsem", "dev", ["--by-picture"])],
)
def test_ranks_equal_the_plain_calculation(shards, run, capsys, monkeypatch, source, split, flags):
    monkeypatch.setattr(ranking, "MAX_SCORES_IN_MEMORY", 700)
    chosen = f"--checkpoint={run}", f"--split={split}", f"--subset={source}", "--heads"
    result = links(capsys, shards, *chosen, *flags)
    model = api.load(run)
    parts, facts = read_graph(shards, source, model.core.config.image_size if flags else None)
    counts = Counter((r, t) for _, r, t, s in facts if s == "train")
    counts.update((f"inverse of {r}", h) for h, r, _, s in facts if s == "train")

    def by_model(head, relation, candidates):
        best = model.best_tails(parts[head], relation, [parts[c] for c in candidates], len(parts))
        cosines = {id(part): cosine for part, cosine in best}
        return {candidate: cosines[id(parts[candidate])] for candidate in candidates}

    def by_frequency(head, relation, candidates):
        return {candidate: counts[relation, candidate] for candidate in candidates}

    for role, scores_of in (("checkpoint", by_model), ("frequency", by_frequency)):
        expected = plain_metrics(facts, split, parts, scores_of)
        assert {name: result[role][name] for name in expected} == pytest.approx(expected, abs=1e-9)

    asked = [(h, r, t) for h, r, t, s in facts if s == split]
    relations = {r for _, r, _, _ in facts}
    guesses = [
        next(name for name, _ in model.best_relations(parts[h], parts[t], 99) if name in relations)
        for h, _, t in asked
    ]
    accuracy = np.mean([guess == r for guess, (_, r, _) in zip(guesses, asked, strict=True)])
    assert result["checkpoint"]["relation_accuracy"] == pytest.approx(accuracy, abs=1e-9)
    by_relation = result["sources"][source]["relations"]
    assert {name: r["items"] for name, r in by_relation.items()} == Counter(r for _, r, _ in asked)
    assert result["sources"][source]["entities"] == len(parts) and not result["notes"]


def test_a_small_graph_by_hand(tmp_path, capsys, all_tie):
    """Seven entities. Less a known tail and the answer, each question has five wrong ones."""
    write(tmp_path / "in/train.csv", "a,r,b\nd,r,b\ne,r,b\nd,r,c\nf,r,g\nf,s,g\n")
    write(tmp_path / "in/test.csv", "a,r,c\ne,r,e\n")
    shards = build_graph(tmp_path / "in", tmp_path / "shards", *IN_ORDER)
    result = links(capsys, shards, "--backbone=tiny")
    assert result["checkpoint"]["mrr"] == pytest.approx(1 / 3.5)  # all tie
    assert result["checkpoint"]["mrr_without_self"] == pytest.approx(1 / 3 / 2)  # the loop misses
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


def test_a_duplicate_of_a_true_tail_is_filtered_out(tmp_path, capsys, all_tie):
    write(tmp_path / "in/entities.csv", "id,text\nh1,cup\nh2,Cup\nt1,red\nt2,RED\nt3,small\n")
    write(tmp_path / "in/train.csv", "head,relation,tail\nh2,is,t3\nt3,is,t2\n")
    write(tmp_path / "in/test.csv", "head,relation,tail\nh1,is,t1\n")
    result = links(capsys, build_graph(tmp_path / "in", tmp_path / "shards"), "--backbone=tiny")
    metrics = result["checkpoint"]  # only the two cups compete
    assert (metrics["mrr"], metrics["mrr_without_self"]) == pytest.approx((1 / 2, 1))


def test_candidates_have_the_answers_modality(tmp_path, capsys):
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
    assert result["items"] == sum(source["items"] for source in result["sources"].values())
