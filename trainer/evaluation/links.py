"""Link prediction on a build's held-out triplets, beside a baseline and relation frequencies."""

import json
from itertools import compress
from typing import Any

import numpy as np

from schemas.errors import require
from schemas.manifest import choose_sources
from schemas.relations import reversed_phrase
from schemas.runtime.console import describe_item, print_table, say
from schemas.shard_reader import ShardReader
from schemas.splits import Split, parse_split
from trainer.checkpoint.loading import load_pair
from trainer.config.tasks import EvaluateConfig, LinksConfig, TaskData
from trainer.engine.device import default_device, inference_precision
from trainer.evaluation.graphs import Fact, LinkGraph, read_graph
from trainer.evaluation.intervals import paired_intervals
from trainer.evaluation.leaks import seen_facts, unlisted_data_note
from trainer.evaluation.link_ranks import LinkScorer, Outcome
from trainer.tasks.metrics import Metric, mean
from trainer.tasks.validation import cut_texts_note

ROLES = ("checkpoint", "baseline", "frequency")


def evaluate_links(config: EvaluateConfig) -> None:
    build, device = ShardReader(config.data.data), default_device()
    split, sources = _choose(build, config.data, config.links)
    precision = inference_precision(config.precision, device)
    ours, theirs = load_pair(config.checkpoint, config.baseline, config.clip)
    models = [trained.model.to(device) for trained in (ours, theirs)]
    notes = [note for trained in (ours, theirs) if (note := unlisted_data_note(trained, build))]
    groups, found, entities, texts, seen = [], [], {}, [], 0
    for source in sources:
        graph = read_graph(build, source, config.links.by_picture)
        is_seen = seen_facts(graph.facts[split], graph, build, source, [ours, theirs])
        seen += int(is_seen.sum())
        if facts := list(compress(graph.facts[split], config.include_seen | ~is_seen)):
            ranker, entities[source] = (
                LinkScorer(graph, facts, config.links.heads),
                len(graph.parts),
            )
            say(f"Ranking {len(facts):,} triplets of {source} among {entities[source]:,}, such as:")
            say("\n".join(_in_words(fact, graph) for fact in facts[:3]))
            found.append([*ranker.by_models(models, precision), ranker.by_frequency()])
            groups += [(source, relation) for _, relation, _ in facts]
            texts += graph.parts
            if repeats := ranker.count_in_training():
                notes.append(f"{source}: its own training split has {repeats:,} of these triplets.")
    require(
        groups,
        f"a model was trained on all {seen:,} {split} triplets of {build.url}, from other shards. "
        "Score it on those, or pass --include-seen.",
    )
    cut, alike = ours.model.packer.count_cut(texts)
    notes += filter(None, [_seen_note(seen, config.include_seen), cut_texts_note(cut, alike)])
    known = ours.model.config.relations
    if config.links.heads and known and reversed_phrase(groups[0][1]) not in known:
        notes.append("The checkpoint was not trained with --reverse, so heads are new to it.")

    outcomes = [
        Outcome(*map(np.concatenate, zip(*parts, strict=True)))
        for parts in zip(*found, strict=True)
    ]
    of_source, of_relation = np.array(groups).T
    result: dict[str, Any] = _summary(outcomes, np.ones(len(groups), bool), intervals=True) | {
        "task": "links",
        "split": split,
        "precision": precision,
        "models": {"checkpoint": ours.name, "baseline": theirs.name},
        "heads_ranked": config.links.heads,
        "seen_items": seen,
        "includes_seen": config.include_seen and seen > 0,
        "truncated_texts": cut,
        "indistinguishable_texts": alike,
        "notes": notes,
        "sources": {},
    }
    for source in entities:
        own = of_source == source
        relations = {
            str(name): _summary(outcomes, own & (of_relation == name))
            for name in np.unique(of_relation[own])
        }
        result["sources"][source] = _summary(outcomes, own, intervals=True) | {
            "entities": entities[source],
            "relations": relations,
        }
    if config.json:
        print(json.dumps(result))
    else:
        _print(result)


def _choose(build: ShardReader, data: TaskData, links: LinksConfig) -> tuple[Split, list[str]]:
    named = parse_split(data.split or "test")
    require(named in ("dev", "test"), f"--split {data.split} is not one of: dev, test.")
    split: Split = "test" if named == "test" else "dev"
    having = [name for name, s in build.manifest.sources.items() if getattr(s.counts, split)]
    require(having, f"{build.url} holds no {split} triplets. Build a graph with --held-out.")
    has_images = any(build.manifest.sources[name].counts.images for name in having)
    require(has_images or not links.by_picture, "--by-picture needs a graph with images.")
    return split, choose_sources([*links.sources, *filter(None, [data.subset])], having)


def _in_words(fact: Fact, graph: LinkGraph) -> str:
    head, tail = (
        describe_item([part])
        if isinstance(part := graph.parts[n], str)
        else describe_item((), graph.entities[n].id)
        for n in (fact[0], fact[2])
    )
    return f"  ({head}, {fact[1]}, {tail})"


def _seen_note(seen: int, include_seen: bool) -> str | None:
    if not seen:
        return None
    if include_seen:
        return f"NOT A CLEAN RESULT: a model was trained on {seen:,} of these triplets."
    return (
        f"Left out {seen:,} held-out triplets that a model was trained on, or whose two ends it "
        "saw linked. --include-seen scores them too."
    )


def _metrics(outcome: Outcome, rows: np.ndarray) -> dict[str, Metric]:
    """Shares from 0 to 1, as link prediction is published. With heads, of both ends together."""
    ranks = outcome.ranks[rows]
    values = {"mrr": (1 / ranks).mean(1), **{f"hits{k}": (ranks <= k).mean(1) for k in (1, 3, 10)}}
    if ranks.shape[1] > 1:
        values |= {"tail_mrr": 1 / ranks[:, 0], "head_mrr": 1 / ranks[:, 1]}
    values["mrr_without_self"] = (1 / outcome.ranks_without_self[rows]).mean(1)
    values["relation_accuracy"] = outcome.relation_right[rows]
    return {name: mean(value / 100) for name, value in values.items()}


def _summary(outcomes: list[Outcome], rows: np.ndarray, intervals: bool = False) -> dict[str, Any]:
    count, sides = int(rows.sum()), [_metrics(outcome, rows) for outcome in outcomes]
    summary: dict[str, Any] = {
        role: {name: metric(np.ones(count)) for name, metric in metrics.items()}
        for role, metrics in zip(ROLES, sides, strict=True)
    }
    if intervals:
        summary["interval"] = paired_intervals(sides[0], sides[1], range(count))
        summary["frequency_interval"] = paired_intervals(sides[0], sides[2], range(count))
    return summary | {"items": count}


def _print(result: dict[str, Any]) -> None:
    ends = "heads and tails are ranked" if result["heads_ranked"] else "tails only, not heads"
    print(f"links, {result['split']}: filtered, {ends}, in {result['precision']}.")
    print("mrr is the usual figure. mrr_without_self leaves out the query's own entity.")
    print("\n".join([*(f"{role}: {n}" for role, n in result["models"].items()), *result["notes"]]))
    for source, found in result["sources"].items():
        print(f"\n{source}: {found['items']:,} triplets, {found['entities']:,} entities")
        rows = [
            [name, *(f"{found[role][name]:.4f}" for role in ROLES)]
            + ["{:+.4f} to {:+.4f}".format(*found[k][name]) for k in found if "interval" in k]
            for name in found["checkpoint"]
        ]
        print_table(["metric", *ROLES, "95%: gain on baseline", "95%: gain on frequency"], rows)
        print()
        relations = sorted(found["relations"].items(), key=lambda item: -item[1]["items"])
        print_table(
            ["mrr by relation", "triplets", *ROLES],
            [[name, r["items"], *(f"{r[x]['mrr']:.4f}" for x in ROLES)] for name, r in relations],
        )
