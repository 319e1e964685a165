"""Times a Knowledge-CLIP optimizer step that is written the plain way. Prints one JSON line.

The paper has no public code, so this is the peer of benchmarks/step.py, which describes the
workload. It is a competent first version: batched, with each entity encoded once, fused attention
and fused AdamW. But it pads every text to CLIP's 77 tokens and every entity to one length.

Weights and inputs are random, and the losses leave out the trainer's masks, which cost little.
"""

import copy
import json
import statistics
import time
from typing import Literal, NamedTuple

import open_clip
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn

FUSION_WIDTH, FUSION_LAYERS, FUSION_HEADS = 1024, 4, 16
RELATIONS = 82
CONTEXT_LENGTH, START_TOKEN, END_TOKEN = 77, 49406, 49407
SUBGRAPH_NODES = 8

# The least and the most tokens of each kind of text, with its start and end tokens.
CONCEPT, RELATION, CAPTION, GLOSS = (3, 6), (3, 5), (9, 19), (8, 40)


class Batch(NamedTuple):
    """An entity is a row number in one table, which has all the images and then all the texts."""

    images: Tensor  # [images, 3, size, size]
    texts: Tensor  # [texts, 77]
    heads: Tensor  # [triplets]. The last quarter of the triplets are image-text pairs.
    tails: Tensor
    relation_texts: Tensor  # [triplets, 77]
    relation_classes: Tensor  # [triplets]
    nodes: Tensor  # [nodes], of all subgraphs
    children: Tensor  # [edges], positions in `nodes`
    parents: Tensor


def random_texts(count: int, lengths: tuple[int, int]) -> Tensor:
    """Returns padded tokens, [count, 77]."""
    last = torch.randint(lengths[0] - 1, lengths[1], (count, 1))
    tokens = torch.randint(1, START_TOKEN, (count, CONTEXT_LENGTH))
    tokens[:, 0] = START_TOKEN
    return tokens.scatter(1, last, END_TOKEN) * (torch.arange(CONTEXT_LENGTH) <= last)


def random_batch(triplets: int, image_size: int) -> Batch:
    """Returns the workload. The counts below are those for every 32 triplets."""
    scale = triplets // 32
    image_counts = [scale * count for count in (14, 14, 3, 8, SUBGRAPH_NODES)]
    text_kinds = [(7, CONCEPT), (7, CONCEPT), (3, GLOSS), (8, CAPTION), (SUBGRAPH_NODES, CONCEPT)]
    texts = [random_texts(scale * count, lengths) for count, lengths in text_kinds]
    counts = image_counts + [len(group) for group in texts]
    rows = torch.arange(sum(counts)).split(counts)
    image_heads, image_tails, glossed_images, captioned_images, image_nodes = rows[:5]
    concept_heads, concept_tails, glosses, captions, concept_nodes = rows[5:]

    # Each subgraph is a binary tree.
    first_nodes = SUBGRAPH_NODES * torch.arange(2 * scale)[:, None]
    children = torch.arange(1, SUBGRAPH_NODES)
    return Batch(
        images=torch.randn(sum(image_counts), 3, image_size, image_size),
        texts=torch.cat(texts),
        heads=torch.cat([image_heads, concept_heads, glossed_images, captioned_images]),
        tails=torch.cat([image_tails, concept_tails, glosses, captions]),
        relation_texts=random_texts(triplets, RELATION),
        relation_classes=torch.randint(RELATIONS, (triplets,)),
        nodes=torch.cat([image_nodes, concept_nodes]),
        children=(first_nodes + children).flatten(),
        parents=(first_nodes + (children - 1) // 2).flatten(),
    )


class Padded(NamedTuple):
    tokens: Tensor  # [sequences, length, width]
    is_padding: Tensor  # [sequences, length]

    def select(self, rows: Tensor) -> "Padded":
        return Padded(self.tokens[rows], self.is_padding[rows])


def unpadded(tokens: Tensor) -> Padded:
    return Padded(tokens, tokens.new_zeros(tokens.shape[:2], dtype=torch.bool))


def similarities(queries: Tensor, candidates: Tensor) -> Tensor:
    return 100 * F.normalize(queries.float()) @ F.normalize(candidates.float()).T


def info_nce(queries: Tensor, answers: Tensor) -> Tensor:
    targets = torch.arange(len(queries), device=queries.device)
    return F.cross_entropy(similarities(queries, answers), targets)


class PlainKnowledgeClip(nn.Module):
    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.clip = open_clip.create_model(backbone)
        self.teacher = copy.deepcopy(self.clip).requires_grad_(False)
        self.clip.visual.output_tokens = True
        self.image_adapter = nn.Linear(len(self.clip.visual.proj), FUSION_WIDTH)
        self.text_adapter = nn.Linear(len(self.clip.text_projection), FUSION_WIDTH)
        roles = ("read_out", "no_relation", "head", "relation", "tail")
        self.roles = nn.ParameterDict({role: 0.02 * torch.randn(FUSION_WIDTH) for role in roles})
        layer = nn.TransformerEncoderLayer(
            FUSION_WIDTH,
            FUSION_HEADS,
            dim_feedforward=4 * FUSION_WIDTH,
            dropout=0.0,
            activation="gelu",
            batch_first=True,
            norm_first=True,
        )
        self.fusion = nn.TransformerEncoder(layer, FUSION_LAYERS, enable_nested_tensor=False)
        self.relation_classifier = nn.Sequential(
            nn.Linear(FUSION_WIDTH, FUSION_WIDTH), nn.GELU(), nn.Linear(FUSION_WIDTH, RELATIONS)
        )
        self.gate = nn.Linear(FUSION_WIDTH, 1)

    def encode_texts(self, texts: Tensor) -> Padded:
        x = self.clip.token_embedding(texts) + self.clip.positional_embedding
        x = self.clip.ln_final(self.clip.transformer(x, attn_mask=self.clip.attn_mask))
        return Padded(self.text_adapter(x), texts == 0)

    def encode_entities(self, batch: Batch) -> Padded:
        """Returns the table of all entities, padded to the longer of an image and a text."""
        _, patches = self.clip.visual(batch.images)
        tokens, masks = [], []
        for part in (unpadded(self.image_adapter(patches)), self.encode_texts(batch.texts)):
            missing = max(patches.shape[1], CONTEXT_LENGTH) - part.tokens.shape[1]
            tokens.append(F.pad(part.tokens, (0, 0, 0, missing)))
            masks.append(F.pad(part.is_padding, (0, missing), value=True))
        return Padded(torch.cat(tokens), torch.cat(masks))

    def fuse(self, **parts: Padded) -> Tensor:
        """Returns [sequences, 2, width]: the outputs at the read-out and at the relation.

        `parts` are any of head, relation and tail. An absent entity takes no tokens.
        """
        count = len(next(iter(parts.values())).tokens)
        learned = {
            "read_out": unpadded(torch.zeros_like(self.roles["read_out"]).expand(count, 1, -1)),
            "relation": unpadded(self.roles["no_relation"].expand(count, 1, -1)),
        }
        sequence = learned | parts
        tokens = torch.cat([part.tokens + self.roles[role] for role, part in sequence.items()], 1)
        is_padding = torch.cat([part.is_padding for part in sequence.values()], 1)
        return self.fusion(tokens, src_key_padding_mask=is_padding)[:, :2]

    def forward(self, batch: Batch) -> Tensor:
        """Returns the sum of the four losses."""
        entities = self.encode_entities(batch)
        heads, tails = entities.select(batch.heads), entities.select(batch.tails)
        relation_tokens = self.encode_texts(batch.relation_texts).tokens
        end_positions = batch.relation_texts.argmax(1).view(-1, 1, 1)
        relations = unpadded(relation_tokens.take_along_dim(end_positions, 1))

        tails_y = self.fuse(tail=tails)[:, 0]
        e2e = info_nce(self.fuse(head=heads, relation=relations)[:, 0], tails_y)
        relation_logits = self.relation_classifier(self.fuse(head=heads, tail=tails)[:, 1])
        e2r = F.cross_entropy(relation_logits, batch.relation_classes)
        g2e = self.graph_loss(entities.select(batch.nodes), batch)
        return e2e + e2r + g2e + self.distillation_loss(heads, tails_y, batch)

    def graph_loss(self, nodes: Padded, batch: Batch) -> Tensor:
        """Passes gated messages over two hops, and contrasts each result with its own node."""
        nodes_y = self.fuse(tail=nodes)[:, 0].float()
        edges_r = self.fuse(head=nodes.select(batch.children), tail=nodes.select(batch.parents))
        gates = self.gate(edges_r[:, 1]).float().sigmoid()
        features = nodes_y
        for _ in range(2):
            features = features.index_add(0, batch.parents, gates * features[batch.children])
        return info_nce(features, nodes_y)

    def distillation_loss(self, heads: Padded, tails_y: Tensor, batch: Batch) -> Tensor:
        """Compares the pairs' image-text similarities with those of the frozen teacher."""
        pairs = torch.arange(len(tails_y) * 3 // 4, len(tails_y), device=tails_y.device)
        with torch.no_grad():
            images = self.teacher.encode_image(batch.images[batch.heads[pairs]])
            texts = self.teacher.encode_text(batch.texts[batch.tails[pairs] - len(batch.images)])
        student = similarities(self.fuse(head=heads.select(pairs))[:, 0], tails_y[pairs])
        return F.cross_entropy(student, similarities(images, texts).softmax(1))


def main(
    backbone: str = "ViT-B-32-quickgelu",
    batch_size: int = 32,
    steps: int = 3,
    precision: Literal["bf16", "fp32"] = "fp32",
) -> None:
    """Takes the flags of benchmarks/step.py, and times `steps` steps after one to warm up."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = PlainKnowledgeClip(backbone).to(device)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-5, weight_decay=0.05, fused=True)
    seconds = []
    for _ in range(1 + steps):
        batch = random_batch(batch_size, model.clip.visual.image_size[0])
        batch = Batch(*(tensor.to(device) for tensor in batch))
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = model(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 5.0)
        optimizer.step()
        optimizer.zero_grad()
        if not loss.isfinite().item():  # also waits for the device
            raise SystemExit("the loss is not finite")
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"step_seconds": round(statistics.median(seconds[1:]), 4)}))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
