"""The Python API: embed images and texts, and complete triplets.

    model = load("out/run")
    model.embed_images(["dog.jpg"]) @ model.embed_texts(["a dog", "a cat"]).T
    model.best_tails("dog", "is a", ["animal", "vehicle"])

`trainer.model.queries` explains the notation Y(head, relation, tail).
"""

import os
from collections.abc import Sequence

import open_clip
import torch
from PIL import Image
from torch import Tensor, nn

from schemas.errors import require
from schemas.io.images import resize_and_crop_exact, to_display_rgb
from trainer.checkpoint.loading import load_with_history
from trainer.config.model import BackboneConfig, Precision
from trainer.engine.device import default_device, inference_precision
from trainer.engine.transfer import to_device
from trainer.inference.encoding import encode_queries
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import ModelInputs, pack_tokens
from trainer.model.queries import LazyImage, Part, Query

Entity = str | os.PathLike | Image.Image  # in a triplet a str is a text, and the others are images


def load(
    checkpoint: str | os.PathLike | None = None,
    device: str | torch.device | None = None,
    precision: Precision = "auto",
    backbone: str | None = None,
    pretrained: str | None = None,
) -> "Model":
    """Loads a run's newest checkpoint, one checkpoint or an export, in eval mode.

    Without `checkpoint`, it loads the plain CLIP that `backbone` and `pretrained` name, as the
    flags of those names do. The default device is the GPU, if there is one.
    """
    url = None if checkpoint is None else os.fspath(checkpoint)
    core = load_with_history(url, BackboneConfig(backbone, pretrained)).model
    return Model(core, precision).to(device or default_device()).eval()


class Model(nn.Module):
    """A Knowledge-CLIP model for use from Python. `load` returns one.

    The `embed_` and `best_` methods take any number of inputs, batch them, and compute no
    gradients. The `encode_` methods are open_clip's: they take one batch, and keep gradients.
    """

    def __init__(self, core: KnowledgeClip, precision: Precision = "auto") -> None:
        super().__init__()
        self.core = core
        self.relations = core.config.relations
        self._precision = precision

    def embed_images(self, images: Sequence[Entity]) -> Tensor:
        """Returns the unit vectors Y(I,-,-) of paths or PIL images, [len(images), embed_dim]."""
        return self._encode([Query(head=_as_image(image)) for image in _require_list(images)])

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Returns the unit vectors Y(-,-,T) of texts, [len(texts), embed_dim]."""
        return self._encode([Query(tail=text) for text in _require_list(texts)])

    def best_tails[E: Entity](
        self, head: Entity, relation: str, candidates: Sequence[E], top: int = 5
    ) -> list[tuple[E, float]]:
        """Returns the candidates that best complete (head, relation, ?), with their cosines."""
        require(
            len({isinstance(candidate, str) for candidate in _require_list(candidates)}) == 1,
            "Give candidates that are all texts or all images: CLIP's cosines within a "
            "modality and across two are not on one scale.",
        )
        tails = [Query(tail=_as_part(candidate)) for candidate in candidates]
        y = self._encode([Query(_as_part(head), relation), *tails])
        return _top(candidates, y[1:] @ y[0], top)

    @torch.no_grad()
    def best_relations(self, head: Entity, tail: Entity, top: int = 5) -> list[tuple[str, float]]:
        """Returns the likeliest of `self.relations` for (head, ?, tail), with probabilities."""
        require(self.relations, "This model knows no relations: it was not pre-trained on a graph.")
        r = self._encode([Query(_as_part(head), None, _as_part(tail))], want_r=True)
        return _top(self.relations, self.core.relation_logits(r)[0].softmax(0), top)

    def preprocess(self, image: Image.Image) -> Tensor:
        """Returns an input of `encode_image`, [3, size, size], as open_clip's transform does."""
        pixels = torch.tensor(
            resize_and_crop_exact(to_display_rgb(image), self.core.config.image_size)
        )
        return self.core.towers.normalize(pixels[None].to(self.core.device))[0].cpu()

    def tokenize(self, texts: str | list[str]) -> Tensor:
        """Returns the input of `encode_text`: padded token ids, [texts, context_length]."""
        return open_clip.tokenize(texts, self.core.packer.context_length)

    def encode_image(self, image: Tensor, normalize: bool = True) -> Tensor:
        """Returns Y(I,-,-) of preprocessed images. It has unit length whatever `normalize` is."""
        # The pixels are given, so these only tell the packer which image each query means.
        placeholders = [LazyImage(row, load=NotImplemented) for row in range(len(image))]
        fusion = self.core.packer.pack_queries(
            {"y": list(map(Query.alone, placeholders))}, placeholders
        )
        inputs = ModelInputs(pack_tokens(image, texts=[]), fusion)
        return self.core(to_device(inputs, self.core.device))["y"]

    def encode_text(self, text: Tensor, normalize: bool = True) -> Tensor:
        """Returns Y(-,-,T) of padded token ids. It has unit length whatever `normalize` is."""
        ends = text.argmax(1).tolist()  # the end token has the highest id
        unpadded = [tuple(ids[: end + 1]) for ids, end in zip(text.tolist(), ends, strict=True)]
        inputs = self.core.packer.pack({"y": [Query(tail=ids) for ids in unpadded]})
        return self.core(to_device(inputs, self.core.device))["y"]

    def _encode(self, queries: list[Query], want_r: bool = False) -> Tensor:
        precision = inference_precision(self._precision, self.core.device)
        return encode_queries(self.core, queries, precision, want_r)


def _require_list[E: Entity](items: Sequence[E]) -> Sequence[E]:
    """Refuses a single entity. A str would otherwise pass as a list of characters."""
    require(not isinstance(items, Entity), "Give a list, even of one.")
    return items


def _as_part(entity: Entity) -> Part:
    return entity if isinstance(entity, str) else _as_image(entity)


def _as_image(image: Entity) -> LazyImage:
    if isinstance(image, Image.Image):
        return LazyImage(id(image), lambda size: resize_and_crop_exact(to_display_rgb(image), size))
    return LazyImage.from_path(os.fspath(image))


def _top[E: Entity](items: Sequence[E], scores: Tensor, count: int) -> list[tuple[E, float]]:
    """Returns the `count` items with the highest scores, best first, each with its score."""
    values, rows = scores.topk(min(count, len(scores)))
    return [(items[row], value) for row, value in zip(rows.tolist(), values.tolist(), strict=True)]
