"""The four pre-training losses, as functions of tensors. Each is a mean over the global batch.

In the shapes, B counts triplets, N subgraph nodes and K distilled entities, and E is the width of
an embedding. Embeddings have unit length. Rows are masked and never selected, because selecting
them would wait for the GPU.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

KD_COSINE_WEIGHT = 20
NOT_IN_PAIR, PAIR_IMAGE, PAIR_CAPTION = range(3)  # the roles of a distilled entity


class Entities(NamedTuple):
    """Embeddings of n entities, with what decides which of them may be each other's negatives."""

    y: Tensor  # [n, E]
    id_hash: Tensor  # [n], like the fields below
    content_hash: Tensor  # of the drawn text's tokens, or of the drawn image's pixels
    is_image: Tensor  # 1 or 0
    degree: Tensor  # how many training triplets have the entity as their head or tail

    def concat(self, other: "Entities") -> "Entities":
        return Entities(*map(torch.cat, zip(self, other, strict=True)))


class Walks(NamedTuple):
    """Walks of one or two edges through the subgraphs. Each field is [walks]."""

    start: Tensor  # the node that receives the message
    end: Tensor  # the node that sends it
    first_edge: Tensor
    second_edge: Tensor  # -1 for a walk of one edge


def e2e(
    queries: Entities,
    tails: Entities,
    relations: Tensor,
    negated: Tensor,
    extra_negatives: Entities,
    hard_negatives: Entities,
    scale: Tensor,
) -> Tensor:
    """Returns the entity-to-entity loss: InfoNCE between Y(h,r,-) and Y(-,-,t), in both directions.

    A negative must have the modality of the right answer, because CLIP puts an image nearer to any
    other image than to its own caption.

    Args:
        queries: B rows of Y(h,r,-), each with the identity of its head.
        tails: B rows of Y(-,-,t). Tail i answers query i.
        relations: [B], the class of each triplet's relation.
        negated: [B], 1 where the tail is a negated phrase. That is true of most images, so it is
            contrasted only with its own hard negatives.
        extra_negatives: Any number of further candidates, for all queries.
        hard_negatives: Any number of false phrases. Each has the identity of its region, and is a
            candidate for that region alone.
        scale: The inverse temperature, a scalar.
    """
    batch_size = len(queries.y)
    candidates = tails.concat(extra_negatives)
    logits = scale * queries.y @ candidates.y.T  # [B, candidates]
    is_negative = ~_false_negative_mask(queries, relations, tails, candidates)
    candidate_negated = F.pad(negated, (0, len(extra_negatives.y)))
    is_negative &= (negated[:, None] == 0) & (candidate_negated == 0)

    tail_to_query = _info_nce(
        logits[:, :batch_size].T, is_negative[:, :batch_size].T & _same_modality(queries, queries)
    )

    # A batch holds an entity in proportion to its degree. Without the logQ correction (Yi et al.
    # 2019), the model would learn to rank common answers no higher than rare ones.
    logits = logits - candidates.degree.log()
    is_negative = is_negative & _same_modality(tails, candidates)
    hard_logits = scale * queries.y @ hard_negatives.y.T
    is_hard_negative = _same_entity(queries, hard_negatives) & (tails.is_image[:, None] == 0)
    query_to_tail = _info_nce(
        torch.cat([logits, hard_logits], 1), torch.cat([is_negative, is_hard_negative], 1)
    )
    return (query_to_tail + tail_to_query) / (2 * batch_size)


def e2r(logits: Tensor, relations: Tensor) -> Tensor:
    """Returns the entity-to-relation loss: the cross-entropy of classifying R(h,-,t).

    Args:
        logits: [B, relation classes].
        relations: [B], the class of each triplet's relation.
    """
    return F.cross_entropy(logits, relations)


def g2e(
    features: Tensor, nodes: Entities, subgraphs: Tensor, tails: Entities, scale: Tensor
) -> Tensor:
    """Returns the graph-to-entity loss: InfoNCE from each node's graph feature to its Y(-,-,t).

    Args:
        features: [N, E], from `graph_features`.
        nodes: N rows of Y(-,-,t). The nodes of other subgraphs are negatives.
        subgraphs: [N], the number of each node's subgraph.
        tails: The batch's B rows of Y(-,-,t), which are negatives too.
        scale: The inverse temperature, a scalar.
    """
    candidates = nodes.concat(tails)
    # An entity of the node's own subgraph is no negative, wherever else in the batch it appears.
    in_subgraph = _bool_matmul(subgraphs[:, None] == subgraphs, _same_entity(nodes, candidates))
    logits = scale * features @ candidates.y.T  # [N, N + B]
    is_negative = ~in_subgraph & _same_modality(nodes, candidates)
    return _info_nce(logits, is_negative) / max(len(logits), 1)


def graph_features(y: Tensor, gates: Tensor, walks: Walks) -> Tensor:
    """Returns [N, E]: for each node, the normalised sum of the messages along its walks.

    A message is the Y of the walk's other end, times the gates of the edges on the way.

    Args:
        y: [N, E], each node's Y(-,-,t).
        gates: [edges], each between 0 and 1.
        walks: Indices into those nodes and edges.
    """
    gates = F.pad(gates, (1, 0), value=1.0)  # after the shift by one, edge -1 has a gate of 1
    first_gates = gates.index_select(0, walks.first_edge + 1)
    second_gates = gates.index_select(0, walks.second_edge + 1)
    messages = (first_gates * second_gates)[:, None] * y.index_select(0, walks.end)
    return F.normalize(torch.zeros_like(y).index_add(0, walks.start, messages))


def kd(student: Tensor, teacher: Tensor, pair_roles: Tensor, teacher_scale: Tensor) -> Tensor:
    """Returns the knowledge-distillation loss, which is the sum of two terms.

    One is each embedding's cosine distance from the teacher's. The other is the KL divergence from
    the teacher's image-text similarities to the student's, on the pairs, in both directions.

    Args:
        student: [K, E], the model's embeddings of single images and texts.
        teacher: [K, E], the teacher's embeddings of the same.
        pair_roles: [K], each PAIR_IMAGE, PAIR_CAPTION or NOT_IN_PAIR.
        teacher_scale: The teacher's inverse temperature, a scalar.
    """
    image_to_caption = (pair_roles[:, None] == PAIR_IMAGE) & (pair_roles == PAIR_CAPTION)
    is_compared = image_to_caption | image_to_caption.T
    # The mask is finite, so that a row outside the pairs is uniform for both and adds nothing.
    student_log_probs, teacher_log_probs = (
        (teacher_scale * y @ y.T).masked_fill(~is_compared, -1e4).log_softmax(1)
        for y in (student, teacher)
    )
    kl_sum = F.kl_div(student_log_probs, teacher_log_probs, reduction="sum", log_target=True)
    kl = kl_sum / (pair_roles != NOT_IN_PAIR).sum().clamp(min=1)
    distances = 1 - (student * teacher).sum(1)
    return KD_COSINE_WEIGHT * distances.sum() / max(len(student), 1) + kl


def _info_nce(logits: Tensor, is_negative: Tensor) -> Tensor:
    """Returns the cross-entropy summed over rows. Both arguments are [queries, candidates].

    Row i's answer is column i, and it competes only with the row's negatives.
    """
    is_answer = torch.eye(*logits.shape, dtype=torch.bool, device=logits.device)
    logits = logits.masked_fill(~(is_negative | is_answer), -torch.inf)
    return -logits.log_softmax(1).diagonal().sum()


def _false_negative_mask(
    heads: Entities, relations: Tensor, tails: Entities, candidates: Entities
) -> Tensor:
    """Returns [B, candidates], true where a candidate must not be a negative of a triplet.

    That is if it completes the same head and relation anywhere in the batch, or if it is that head.
    """
    same_query = _same_entity(heads, heads) & (relations[:, None] == relations)
    is_true_answer = _bool_matmul(same_query, _same_entity(tails, candidates))
    return is_true_answer | _same_entity(heads, candidates)


def _same_entity(a: Entities, b: Entities) -> Tensor:
    """Returns [a, b], true where two entities have the same id or the same content."""
    return (a.id_hash[:, None] == b.id_hash) | (a.content_hash[:, None] == b.content_hash)


def _same_modality(a: Entities, b: Entities) -> Tensor:
    """Returns [a, b], true where both entities are images or both are texts."""
    return a.is_image[:, None] == b.is_image


def _bool_matmul(first: Tensor, second: Tensor) -> Tensor:
    """Returns a mask whose [i, j] is true if first[i, k] and second[k, j] are, for some k."""
    return first.float() @ second.float() > 0
