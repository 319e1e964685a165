"""Knowledge-CLIP the slow, plain way: padded, through open_clip's own forward methods."""

from unittest.mock import patch

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms.functional import normalize, to_tensor

from trainer.model import backbones
from trainer.model.queries import LazyImage


def stirred_model(relations=("is a", "near"), seed=0, fusion="full"):
    """At step 0 the fusion layers change no Y, so comparisons would not see them."""
    torch.manual_seed(seed)
    with patch.object(backbones, "TINY_TOWER_SEED", seed):
        model = backbones.start_model("tiny", None, relations, fusion)
    torch.nn.init.normal_(model.projection, std=0.3)
    return model


def noise(key):
    random = np.random.default_rng
    return LazyImage(key, lambda size: random(key).integers(0, 256, (size, size, 3), np.uint8))


def encode(model, part):
    """CLIP's embedding, and the tokens at the fusion's width."""
    clip, config = model.towers.clip, model.config
    if isinstance(part, LazyImage):
        image = normalize(to_tensor(part.load(config.image_size)), config.mean, config.std)
        clip.visual.output_tokens = True
        pooled, patches = clip.visual(image[None])
        return F.normalize(pooled)[0], model.fusion.from_image(patches[0])
    padded = open_clip.tokenize([part])
    x = clip.token_embedding(padded) + clip.positional_embedding
    words = clip.ln_final(clip.transformer(x, attn_mask=clip.attn_mask))[0, : padded.argmax() + 1]
    return clip.encode_text(padded, normalize=True)[0], model.fusion.from_text(words)


def y_and_r(model, queries):
    read_out, mask, head_mark, relation_mark, tail_mark = model.fusion.marks
    sequences, sums, relation_places = [], [], []
    for head, relation, tail in queries:
        heads, tails = ([] if end is None else [encode(model, end)] for end in (head, tail))
        middle = mask if relation is None else encode(model, relation)[1][-1]
        before = [2 * read_out[None], *(tokens + head_mark for _, tokens in heads)]
        after = [(middle + relation_mark)[None], *(tokens + tail_mark for _, tokens in tails)]
        sequences.append(torch.cat(before + after))
        relation_places.append(sum(map(len, before)))
        sums.append(sum(embedding for embedding, _ in heads + tails))
    x = pad_sequence(sequences, batch_first=True)
    real = pad_sequence([torch.ones(len(s), dtype=torch.bool) for s in sequences], batch_first=True)
    for block in model.fusion.blocks:
        x = block(x, attn_mask=real[:, None, None])
    x = model.fusion.norm(x)
    y = []
    for query, total, read in zip(queries, sums, x[:, 0], strict=True):
        projection = model.projection[int(any(isinstance(part, LazyImage) for part in query))]
        shift, radius = projection @ read / len(read) ** 0.5, model.config.lone_radius
        if radius and query.count(None) == 2:
            shift = shift * radius / torch.hypot(shift.norm(), torch.tensor(radius))
        y.append(total + shift)
    return F.normalize(torch.stack(y)), x[range(len(x)), relation_places]


def gradients(model):
    found = {n: w.grad.clone() for n, w in model.named_parameters() if w.grad is not None}
    model.zero_grad()
    return found


def assert_same_gradients(ours, expected):
    assert ours.keys() == expected.keys()
    for name, gradient in expected.items():
        tolerance = 1e-4 * gradient.abs().max().item() + 1e-5
        torch.testing.assert_close(ours[name], gradient, rtol=0, atol=tolerance, msg=name)
