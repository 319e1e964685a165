"""Checks each loss against plain loops, which were written from docs/method.md."""

import math

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.records import Edge, Phrase
from tests.support.reference import (
    assert_same_gradients,
    encode,
    gradients,
    noise,
    perturbed_model,
    y_and_r,
)
from trainer.config.training import LossWeights
from trainer.model.queries import Query
from trainer.pretraining import losses
from trainer.pretraining.collate import collate
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.samples import SampledEntity, SubgraphSample, TripletSample

CLASSES = ("is a", "near")
TEACHER = perturbed_model(seed=1)


def text(words):
    return SampledEntity(f"text:{words}", words, degree=len(words))


def image(number):
    return SampledEntity(f"image:{number}", noise(number))


ENTITIES = [*map(text, ["dog", "cat", "animal", "a red circle", "grass"]), *map(image, range(4))]
ENTITIES += [SampledEntity("image:0", "its gloss"), SampledEntity("another id", "Dog")]
ENTITY = st.sampled_from(ENTITIES)
TRIPLETS = st.lists(
    st.builds(
        TripletSample,
        ENTITY,
        st.sampled_from(CLASSES),
        ENTITY,
        st.booleans(),
        st.just(False),
        st.none(),
    ),
    min_size=1,
)
PHRASES = st.lists(
    st.builds(
        lambda region, words, hard_negatives, negated: TripletSample(
            image(region), "near", text(words), phrase=Phrase("any", words, hard_negatives, negated)
        ),
        st.integers(2, 5),
        st.sampled_from(["grass", "not a dog", "red dog"]),
        st.sampled_from([("blue dog",), ("blue dog", "cat")]),
        st.booleans(),
    ),
    max_size=3,
)


@st.composite
def trees(draw):
    nodes = draw(st.lists(st.sampled_from(ENTITIES[:9]), min_size=2, max_size=6, unique=True))
    ends = [draw(st.permutations([n, draw(st.integers(0, n - 1))])) for n in range(1, len(nodes))]
    return nodes, tuple(Edge(head, "near", tail) for head, tail in ends)


def same(a, b):
    return a.id == b.id or (is_text(a) and is_text(b) and a.part.lower() == b.part.lower())


def is_text(entity):
    return isinstance(entity.part, str)


def cross_entropy(right, wrong):
    return torch.stack([right, *wrong]).logsumexp(0) - right


def mean(values):
    return sum(values) / len(values) if values else torch.tensor(0.0)


def expected_e2e(model, samples):
    q = y_and_r(model, [Query(s.head.part, None if s.phrase else s.relation) for s in samples])[0]
    t = y_and_r(model, [Query(tail=s.tail.part) for s in samples])[0]
    scale = model.log_scale.exp()

    def y(text):
        return y_and_r(model, [Query(tail=text)])[0][0]

    def is_negative(sample, candidate):
        known = any(
            same(s.head, sample.head) and s.relation == sample.relation and same(s.tail, candidate)
            for s in samples
        )
        return not (known or same(sample.head, candidate) or negated(sample))

    def negated(sample):
        return sample.phrase and sample.phrase.negated

    candidates = [(s.tail, row) for s, row in zip(samples, t, strict=True) if not negated(s)]
    candidates += [(s.head, y(s.head.part)) for s in samples if is_text(s.head) and not s.is_pair]
    terms = []
    for i, sample in enumerate(samples):
        negatives = [
            scale * q[i] @ row - math.log(entity.degree)
            for entity, row in candidates
            if is_text(entity) == is_text(sample.tail) and is_negative(sample, entity)
        ]
        for s in samples:
            if s.phrase and s.head == sample.head and is_text(sample.tail):
                negatives += [scale * q[i] @ y(false) for false in s.phrase.hard_negatives]
        right = scale * q[i] @ t[i]
        terms.append(cross_entropy(right - math.log(sample.tail.degree), negatives))
        others = [
            scale * row @ t[i]
            for s, row in zip(samples, q, strict=True)
            if is_text(s.head) == is_text(sample.head)
            and is_negative(s, sample.tail)
            and not negated(sample)
        ]
        terms.append(cross_entropy(right, others))
    return mean(terms)


def expected_e2r(model, samples):
    logits = model.relation_logits(
        y_and_r(model, [Query(s.head.part, None, s.tail.part) for s in samples])[1]
    )
    return mean(
        [
            -row.softmax(0)[CLASSES.index(s.relation)].log()
            for row, s in zip(logits, samples, strict=True)
        ]
    )


def expected_g2e(model, samples, graphs):
    everyone = [node for graph in graphs for node in graph.nodes] + [s.tail for s in samples]
    y = dict(zip(everyone, y_and_r(model, [Query(tail=e.part) for e in everyone])[0], strict=True))
    terms = []
    for _, nodes, edges in graphs:
        r = y_and_r(model, [Query(nodes[e.head].part, None, nodes[e.tail].part) for e in edges])[1]
        tree = nx.Graph()
        for edge, gate in zip(edges, model.gate(r).sigmoid(), strict=True):
            tree.add_edge(nodes[edge.head], nodes[edge.tail], gate=gate)
        for node in nodes:
            paths = nx.single_source_shortest_path(tree, node, cutoff=2)
            feature = sum(
                math.prod(tree.edges[step]["gate"] for step in nx.utils.pairwise(path)) * y[other]
                for other, path in paths.items()
                if other != node
            )
            feature = model.log_scale.exp() * feature / feature.norm()
            negatives = [e for e in everyone if is_text(e) == is_text(node)]
            negatives = [e for e in negatives if not any(same(e, own) for own in nodes)]
            terms.append(cross_entropy(feature @ y[node], [feature @ y[e] for e in negatives]))
    return mean(terms)


def expected_kd(model, pairs, others):
    images, texts = ([pair[end].part for pair in pairs] for end in (0, 1))
    queries = [Query(tail=p) if isinstance(p, str) else Query(p) for p in images + texts + others]
    ours = y_and_r(model, queries)[0]
    teacher = torch.stack([encode(TEACHER, part)[0] for part in images + texts + others]).detach()
    loss = 20 * mean([1 - a @ b for a, b in zip(ours, teacher, strict=True)])
    scale, count, terms = TEACHER.towers.clip.logit_scale.exp(), len(pairs), []
    for row in range(2 * count):
        across = slice(count, 2 * count) if row < count else slice(count)
        p, q = ((scale * x[across] @ x[row]).softmax(0) for x in (teacher, ours))
        terms.append((p * (p / q).log()).sum())
    return loss + mean(terms)


@settings(max_examples=20)
@given(TRIPLETS, PHRASES, st.lists(trees(), max_size=3), st.booleans())
def test_the_objective_equals_the_plain_calculation(triplets, phrases, subgraphs, has_pairs):
    model = perturbed_model()
    pairs = [(image(10 + n), text(f"caption {n}")) for n in range(3 * has_pairs)]
    triplets[0] = triplets[0]._replace(distilled=True)
    ends = [end for s in triplets[:6] if s.distilled for end in (s.head, s.tail)]
    pair_ends = [*pairs[:2], *(pair[::-1] for pair in pairs[2:])]  # the third is turned around
    samples = [*triplets[:6], *phrases]
    samples += [TripletSample(a, "near", b, distilled=True, is_pair=True) for a, b in pair_ends]
    graphs = [SubgraphSample(number, *tree) for number, tree in enumerate(subgraphs)]
    objective = Pretraining(model, TEACHER.towers, LossWeights(1, 2, 3, 0.5))
    ours = objective.losses(objective(collate(samples, graphs, model.packer, CLASSES, has_pairs)))
    ours["loss"].backward()
    our_gradients = {name: g for name, g in gradients(model).items() if g.any()}

    expected = {
        "e2e": expected_e2e(model, samples),
        "e2r": expected_e2r(model, samples),
        "g2e": expected_g2e(model, samples, graphs),
        "kd": expected_kd(model, pairs, [e.part for e in ends if is_text(e) or not has_pairs]),
    }
    expected["loss"] = (
        expected["e2e"] + 2 * expected["e2r"] + 3 * expected["g2e"] + expected["kd"] / 2
    )
    expected["loss"].backward()
    for name, value in expected.items():
        assert ours[name].item() == pytest.approx(value.item(), rel=1e-4, abs=1e-5), name
    assert_same_gradients(our_gradients, {n: g for n, g in gradients(model).items() if g.any()})


def test_e2e_by_hand():
    """Two triplets share a tail, so each has one negative. The third has both as negatives."""
    y = torch.tensor([[1.0, 0], [1, 0], [0, 1]])
    zeros = torch.zeros(3)

    def texts(ids, degrees):
        ids = torch.tensor(ids)
        return losses.Entities(y, ids, ids, is_image=zeros, degree=torch.tensor(degrees))

    queries = texts([1, 2, 3], degrees=[1, 1, 1])  # dog, cat, rose
    tails = texts([4, 4, 5], degrees=[4, 4, 1])  # animal, animal, plant
    none = losses.Entities(*(field[:0] for field in tails))
    loss = losses.e2e(
        queries,
        tails,
        relations=zeros,
        negated=zeros,
        extra_negatives=none,
        hard_negatives=none,
        scale=torch.tensor(2.0),
    )
    wrong = math.exp(-2)
    backward = 2 * math.log(1 + wrong) + math.log(1 + 2 * wrong)
    forward = 2 * math.log(1 + 4 * wrong) + math.log(1 + 2 * wrong / 4)  # "animal" is 4x as common
    expected = (forward + backward) / 6
    assert loss.item() == pytest.approx(expected)


@given(trees())
def test_a_graph_feature_has_no_gradient_to_its_own_node(tree):
    nodes, edges = tree
    walks = collate([], [SubgraphSample(0, nodes, edges)], TEACHER.packer, CLASSES).walks
    y, gates = F.normalize(torch.randn(len(nodes), 4)), torch.rand(len(edges)) + 0.1
    jacobian = torch.autograd.functional.jacobian(
        lambda y: losses.graph_features(y, gates, walks), y
    )
    hops = dict(nx.shortest_path_length(nx.Graph([(edge.head, edge.tail) for edge in edges])))
    reached = [[1 <= hops[a][b] <= 2 for b in range(len(nodes))] for a in range(len(nodes))]
    assert (jacobian.abs().sum((1, 3)) > 0).tolist() == reached
