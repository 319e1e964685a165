"""Knowledge-CLIP computed the slow, plain way: padded, through open_clip's own forward methods.

The tests compare the packed model with this.
"""

from unittest.mock import patch

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms.functional import normalize, to_tensor

from trainer.model import backbones
from trainer.model.queries import LazyImage


def perturbed_model(relations=("is a", "near"), seed=0, fusion="full"):
    """Returns a tiny model with a random projection, and with towers drawn from `seed`.

    A new model's projection is zero, so a comparison of its Y would not test the fusion layers.
    """
    torch.manual_seed(seed)
    with patch.object(backbones, "TINY_TOWER_SEED", seed):
        model = backbones.start_model("tiny", None, relations, fusion)
    torch.nn.init.normal_(model.projection, std=0.3)
    return model


def noise(seed):
    """Returns an image of random pixels."""

    def load(size):
        return np.random.default_rng(seed).integers(0, 256, (size, size, 3), np.uint8)

    return LazyImage(seed, load)


def encode(model, part):
    """Returns CLIP's embedding of an image or a text, and its tokens, [tokens, fusion_width]."""
    clip, config = model.towers.clip, model.config
    if isinstance(part, LazyImage):
        image = normalize(to_tensor(part.load(config.image_size).copy()), config.mean, config.std)
        clip.visual.output_tokens = True
        pooled, patches = clip.visual(image[None])
        return F.normalize(pooled)[0], model.fusion.from_image(patches[0])
    padded = open_clip.tokenize([part])
    x = clip.token_embedding(padded) + clip.positional_embedding
    tokens = clip.ln_final(clip.transformer(x, attn_mask=clip.attn_mask))[0, : padded.argmax() + 1]
    return clip.encode_text(padded, normalize=True)[0], model.fusion.from_text(tokens)


def y_and_r(model, queries):
    """Returns Y [queries, embed_dim] and R [queries, fusion_width]."""
    read_out, mask, head_role, relation_role, tail_role = model.fusion.marks
    sequences, embedding_sums, relation_positions = [], [], []
    for head, relation, tail in queries:
        heads = [] if head is None else [encode(model, head)]
        tails = [] if tail is None else [encode(model, tail)]
        relation_token = mask if relation is None else encode(model, relation)[1][-1]
        # The read-out token is its own role embedding, and so appears twice.
        before = [2 * read_out[None], *(tokens + head_role for _, tokens in heads)]
        after = [tokens + tail_role for _, tokens in tails]
        sequences.append(torch.cat([*before, (relation_token + relation_role)[None], *after]))
        relation_positions.append(sum(map(len, before)))
        embedding_sums.append(sum(embedding for embedding, _ in heads + tails))

    x = pad_sequence(sequences, batch_first=True)
    is_token = pad_sequence([torch.ones(len(s)).bool() for s in sequences], batch_first=True)
    for block in model.fusion.blocks:
        x = block(x, attn_mask=is_token[:, None, None])
    x = model.fusion.norm(x)

    y = []
    radius = model.config.single_entity_radius
    for query, embedding_sum, pooled in zip(queries, embedding_sums, x[:, 0], strict=True):
        has_image = any(isinstance(part, LazyImage) for part in query)
        correction = model.projection[int(has_image)] @ pooled / len(pooled) ** 0.5
        if radius and len(query.parts) == 1:
            correction = correction * radius / torch.hypot(correction.norm(), torch.tensor(radius))
        y.append(embedding_sum + correction)
    return F.normalize(torch.stack(y)), x[range(len(x)), relation_positions]


def gradients(model):
    """Returns a copy of each parameter's gradient by name, and clears the model's."""
    copies = {n: p.grad.clone() for n, p in model.named_parameters() if p.grad is not None}
    model.zero_grad()
    return copies


def assert_same_gradients(actual, expected):
    """The tolerance is relative to each tensor's largest entry."""
    assert actual.keys() == expected.keys()
    for name, gradient in expected.items():
        tolerance = 1e-4 * gradient.abs().max().item() + 1e-5
        torch.testing.assert_close(actual[name], gradient, rtol=0, atol=tolerance, msg=name)
