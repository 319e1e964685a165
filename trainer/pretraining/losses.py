"""The four losses, each a mean over the global batch.

B: triplets, N: subgraph nodes, E: embedding width.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

KD_COSINE_WEIGHT = 20


class Ends(NamedTuple):
    """Embeddings of entities, with what decides which of them may be contrasted."""

    y: Tensor
    identities: Tensor  # [rows, 4]: hashes of the id and of what was drawn, 1 for an image, degree

    def followed_by(self, others: "Ends") -> "Ends":
        return Ends(torch.cat([self.y, others.y]), torch.cat([self.identities, others.identities]))


def same_entity(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, None, 0] == b[None, :, 0]) | (a[:, None, 1] == b[None, :, 1])


def same_modality(a: Tensor, b: Tensor) -> Tensor:
    return a[:, None, 2] == b[None, :, 2]


def _through(first: Tensor, second: Tensor) -> Tensor:
    """[i, j] is true if first[i, k] and second[k, j] for some k."""
    return first.float() @ second.float() > 0


def true_answers(heads: Tensor, relations: Tensor, tails: Tensor, candidates: Tensor) -> Tensor:
    """[i, j] is true if candidate j completes query i somewhere in the batch."""
    same_query = same_entity(heads, heads) & (relations[:, None] == relations)
    return _through(same_query, same_entity(tails, candidates))


def no_negatives(heads: Tensor, relations: Tensor, tails: Tensor, candidates: Tensor) -> Tensor:
    """[i, j] is true if candidate j is a true answer to query i, or is its head."""
    return true_answers(heads, relations, tails, candidates) | same_entity(heads, candidates)


def info_nce(logits: Tensor, negatives: Tensor) -> Tensor:
    """The sum over rows, where row i's answer is column i."""
    answers = torch.eye(*logits.shape, dtype=torch.bool, device=logits.device)
    return -logits.masked_fill(~(negatives | answers), -torch.inf).log_softmax(1).diagonal().sum()


def e2e(
    queries: Ends,
    relations_B: Tensor,
    negated_B: Tensor,
    tails: Ends,
    rivals: Ends,
    near_misses: Ends,
    scale: Tensor,
) -> Tensor:
    """Y(h,r,-) against Y(-,-,t), both ways, among candidates of the true answer's modality.

    `rivals` are further candidates for all queries. A near miss has its region's identity, and is
    a candidate for that region alone. A negated phrase meets nothing but its near misses.
    """
    count, heads, candidates = len(queries.y), queries.identities, tails.followed_by(rivals)
    logits = scale * queries.y @ candidates.y.T
    negatives = ~no_negatives(heads, relations_B, tails.identities, candidates.identities)
    negatives &= (negated_B[:, None] == 0) & (F.pad(negated_B, (0, len(rivals.y))) == 0)
    backward = info_nce(logits[:, :count].T, negatives[:, :count].T & same_modality(heads, heads))
    # A batch holds an entity as often as its degree. Uncorrected, the model would learn to rank
    # common answers no higher than rare ones (Yi et al. 2019).
    logits = logits - candidates.identities[:, 3].log()
    negatives = negatives & same_modality(tails.identities, candidates.identities)
    own_misses = same_entity(heads, near_misses.identities) & (tails.identities[:, 2:3] == 0)
    forward = info_nce(
        torch.cat([logits, scale * queries.y @ near_misses.y.T], 1),
        torch.cat([negatives, own_misses], 1),
    )
    return (forward + backward) / (2 * count)


def e2r(logits: Tensor, relations_B: Tensor) -> Tensor:
    return F.cross_entropy(logits, relations_B)


def graph_features(y_NE: Tensor, gates: Tensor, walks: Tensor) -> Tensor:
    """Each node's sum of messages: another node's Y, times the gates on the way.

    A walk is (node, other node, first edge, second edge), with -1 for no second edge.
    """
    node, other, first, second = walks.unbind(1)
    gates = F.pad(gates, (1, 0), value=1.0)
    strength = gates.index_select(0, first + 1) * gates.index_select(0, second + 1)
    messages = strength[:, None] * y_NE.index_select(0, other)
    return F.normalize(torch.zeros_like(y_NE).index_add(0, node, messages))


def g2e(
    features_NE: Tensor, nodes: Ends, subgraphs_N: Tensor, tails: Ends, scale: Tensor
) -> Tensor:
    """A node's graph feature against its Y(-,-,t), other subgraphs' nodes and the batch's tails."""
    y, candidates = nodes.followed_by(tails)
    # A node of this subgraph is no negative, wherever else in the batch it turns up.
    own = _through(subgraphs_N[:, None] == subgraphs_N, same_entity(nodes.identities, candidates))
    logits = scale * features_NE @ y.T
    negatives = ~own & same_modality(nodes.identities, candidates)
    return info_nce(logits, negatives) / max(len(logits), 1)


def kd_similarity(student: Tensor, teacher: Tensor, ends: Tensor, teacher_scale: Tensor) -> Tensor:
    """KL from the teacher's image-text similarities to ours, averaged over both directions.

    `ends` marks the pairs' images with 1 and their captions with 2. It is applied as a mask,
    since picking rows would wait for the device.
    """
    across = ends[:, None] * ends == 2
    ours, taught = (
        (teacher_scale * x @ x.T).masked_fill(~across, -1e4).log_softmax(1)
        for x in (student, teacher)
    )
    total = F.kl_div(ours, taught, reduction="sum", log_target=True)
    return total / (ends > 0).sum().clamp(min=1)


def kd_cosine(student: Tensor, teacher: Tensor) -> Tensor:
    return KD_COSINE_WEIGHT * (1 - (student * teacher).sum(1)).sum() / max(len(student), 1)
