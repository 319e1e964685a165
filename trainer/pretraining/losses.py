"""The four losses, each a mean over the global batch.

B: triplets, N: subgraph nodes, P: image-text pairs, E: embedding width.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

KD_COSINE_WEIGHT = 20


class Ends(NamedTuple):
    """Embeddings of entities, with what decides which of them may be contrasted."""

    y: Tensor
    identities: Tensor  # [rows, 3]: a hash of the id, a hash of what was drawn, 1 for a picture


def same_entity(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, None, 0] == b[None, :, 0]) | (a[:, None, 1] == b[None, :, 1])


def same_modality(a: Tensor, b: Tensor) -> Tensor:
    return a[:, None, 2] == b[None, :, 2]


def _through(first: Tensor, second: Tensor) -> Tensor:
    """[i, j] is true if first[i, k] and second[k, j] for some k."""
    return first.float() @ second.float() > 0


def no_negatives(heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
    """[i, j] is true if tail j completes query i somewhere in the batch, or is its head."""
    same_query = same_entity(heads, heads) & (relations[:, None] == relations)
    return _through(same_query, same_entity(tails, tails)) | same_entity(heads, tails)


def info_nce(logits: Tensor, negatives: Tensor) -> Tensor:
    """The sum over rows, where row i's answer is column i."""
    answers = torch.eye(*logits.shape, dtype=torch.bool, device=logits.device)
    return -logits.masked_fill(~(negatives | answers), -torch.inf).log_softmax(1).diagonal().sum()


def e2e(queries: Ends, relations_B: Tensor, tails: Ends, scale: Tensor) -> Tensor:
    """Y(h,r,-) against Y(-,-,t), both ways, among candidates of the true answer's modality."""
    logits = scale * queries.y @ tails.y.T
    negatives = ~no_negatives(queries.identities, relations_B, tails.identities)
    forward = info_nce(logits, negatives & same_modality(tails.identities, tails.identities))
    backward = info_nce(
        logits.T, negatives.T & same_modality(queries.identities, queries.identities)
    )
    return (forward + backward) / (2 * len(logits))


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
    candidates = torch.cat([nodes.identities, tails.identities])
    # A node of this subgraph is no negative, wherever else in the batch it turns up.
    own = _through(subgraphs_N[:, None] == subgraphs_N, same_entity(nodes.identities, candidates))
    logits = scale * features_NE @ torch.cat([nodes.y, tails.y]).T
    negatives = ~own & same_modality(nodes.identities, candidates)
    return info_nce(logits, negatives) / max(len(logits), 1)


def kd_similarity(student_P2E: Tensor, teacher_P2E: Tensor, teacher_scale: Tensor) -> Tensor:
    """KL from the teacher's image-text similarities to ours, averaged over both directions."""
    ours, taught = (teacher_scale * x[:, 0] @ x[:, 1].T for x in (student_P2E, teacher_P2E))
    total = sum(
        F.kl_div(ours.log_softmax(axis), taught.log_softmax(axis), reduction="sum", log_target=True)
        for axis in (0, 1)
    )
    return torch.as_tensor(total) / max(2 * len(ours), 1)


def kd_cosine(student: Tensor, teacher: Tensor) -> Tensor:
    return KD_COSINE_WEIGHT * (1 - (student * teacher).sum(1)).sum() / max(len(student), 1)
