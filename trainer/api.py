"""The Python API: embed images and texts, and complete triplets."""

import os
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import open_clip
import torch
from PIL import Image
from torch import Tensor, nn

from schemas.errors import UserError, require
from schemas.io.files import File
from schemas.io.images import BadImage, Pixels, as_shown, fit_exactly, open_image
from trainer.checkpoint.loading import load_with_history
from trainer.config.model import BackboneConfig, Precision
from trainer.engine.device import default_device, inference_precision
from trainer.engine.loader import to_device
from trainer.inference.encoding import encode_queries
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.packer import ModelInputs, pack_tokens
from trainer.model.queries import LazyImage, Part, Query

End = str | os.PathLike | Image.Image  # a str is a text; a Path or an image is an image
E = TypeVar("E", bound=End)


def load(
    checkpoint: str | os.PathLike | None = None,
    device: str | torch.device | None = None,
    precision: Precision = "auto",
    backbone: str | None = None,
    pretrained: str | None = None,
) -> "Model":
    """A run's newest checkpoint, one checkpoint, or an export; with none, plain CLIP."""
    url = None if checkpoint is None else os.fspath(checkpoint)
    core = load_with_history(url, BackboneConfig(backbone, pretrained)).model
    return Model(core, precision).to(device or default_device()).eval()


class Model(nn.Module):
    def __init__(self, core: KnowledgeClip, precision: Precision = "auto") -> None:
        super().__init__()
        self.core, self._precision = core, precision
        self.relations = core.config.relations

    def embed_images(self, images: Sequence[End]) -> Tensor:
        """Y(I,-,-) of paths or PIL images: a unit vector for each, in batches of bounded size."""
        return self._answer([Query(head=_image(image)) for image in _several(images)])

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Y(-,-,T): a unit vector for each."""
        return self._answer([Query(tail=text) for text in _several(texts)])

    def best_tails(
        self, head: End, relation: str, candidates: Sequence[E], top: int = 5
    ) -> list[tuple[E, float]]:
        """The candidates nearest to Y(head, relation, -), with their cosines."""
        require(
            len({isinstance(candidate, str) for candidate in _several(candidates)}) == 1,
            "Give candidates that are all texts or all images: CLIP's cosines within a "
            "modality and across two are not on one scale.",
        )
        tails = [Query(tail=_part(candidate)) for candidate in candidates]
        y = self._answer([Query(_part(head), relation), *tails])
        return _best(candidates, y[1:] @ y[0], top)

    @torch.no_grad()
    def best_relations(self, head: End, tail: End, top: int = 5) -> list[tuple[str, float]]:
        """The likeliest of `self.relations`, with their probabilities."""
        require(self.relations, "This model knows no relations: it was not pre-trained on a graph.")
        r = self._answer([Query(_part(head), None, _part(tail))], r=True)
        return _best(self.relations, self.core.relation_logits(r)[0].softmax(0), top)

    def preprocess(self, image: Image.Image) -> Tensor:
        """The input of `encode_image`, as open_clip's transform makes it."""
        pixels = torch.tensor(fit_exactly(as_shown(image), self.core.config.image_size))
        return self.core.towers.normalize(pixels[None].to(self.core.device))[0].cpu()

    def tokenize(self, texts: str | list[str]) -> Tensor:
        return open_clip.tokenize(texts, self.core.config.context_length)

    def encode_image(self, image: Tensor, normalize: bool = True) -> Tensor:
        """open_clip's method. It returns Y, which has unit length whatever `normalize` is."""
        rows = [LazyImage(row, _never_loaded) for row in range(len(image))]
        fusion = self.core.packer.pack_queries({"y": [Query(head=row) for row in rows]}, rows)
        return self.core(to_device(ModelInputs(pack_tokens(image, []), fusion), self.core.device))[
            "y"
        ]

    def encode_text(self, text: Tensor, normalize: bool = True) -> Tensor:
        """open_clip's method, for its padded tokens. It returns Y."""
        ends = zip(text.tolist(), text.argmax(1).tolist(), strict=True)
        queries = [Query(tail=tuple(tokens[: end + 1])) for tokens, end in ends]
        return self.core(to_device(self.core.packer.pack({"y": queries}), self.core.device))["y"]

    def _answer(self, queries: list[Query], r: bool = False) -> Tensor:
        return encode_queries(
            self.core, queries, inference_precision(self._precision, self.core.device), r
        )


def _never_loaded(size: int) -> Pixels:
    raise AssertionError("the caller has given the pixels")


def _several(items: Sequence[E]) -> Sequence[E]:
    require(not isinstance(items, End), "Give a list, even of one.")
    return items


def _part(end: End) -> Part:
    return end if isinstance(end, str) else _image(end)


def _image(image: End) -> LazyImage:
    if isinstance(image, Image.Image):
        return LazyImage(id(image), lambda size: fit_exactly(as_shown(image), size))
    return LazyImage(os.fspath(image), partial(read_image, os.fspath(image)))


def read_image(path: str, size: int) -> Pixels:
    try:
        return fit_exactly(open_image(File.at(path).read_image()), size)
    except BadImage as fault:
        raise UserError(f"{path} cannot be used: {fault}.") from fault


def _best(names: Sequence[E], scores: Tensor, top: int) -> list[tuple[E, float]]:
    values, places = scores.topk(min(top, len(scores)))
    return [(names[place], v) for place, v in zip(places.tolist(), values.tolist(), strict=True)]
