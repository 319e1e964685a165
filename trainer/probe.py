"""Draw the paper's bar charts: how a checkpoint and its CLIP share an image among prompts.

Example:

    python -m trainer.probe car.jpg --checkpoint out/run --labels car house --presets colour
"""

from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Literal, NamedTuple

import tyro

from schemas.errors import exit_on_user_error, require
from schemas.runtime.cli import heavy_imports, parse
from schemas.runtime.console import print_table, say
from trainer.config.model import BackboneConfig

COLOURS = ("white", "black", "red", "green", "blue", "yellow")
PRESETS = {
    "negation": ["a photo of {}", "not a photo of {}"],
    "colour": [f"a photo of {colour} {{}}" for colour in COLOURS],
    "size": ["small {} and big {}"],
    "position": ["{} on the left and {} on the right"],
}
SCALE = 100  # CLIP's, for both models, so that their bars can be compared
MAX_PROMPTS = 10_000


@dataclass(frozen=True)
class ProbeConfig:
    image: tyro.conf.Positional[Path]
    """The image."""
    labels: tuple[str, ...]
    """What fills the templates: two or more."""
    templates: tuple[str, ...] = ()
    """One chart each. With two {} in it, a template takes every ordered pair of labels."""
    presets: tuple[Literal["negation", "colour", "size", "position"], ...] = ()
    """The paper's templates. With no --templates, all four."""
    checkpoint: str | None = None
    """A run, a checkpoint or an export. Without it, plain CLIP alone."""
    output: str = "probe.html"
    """The page to write."""
    clip: BackboneConfig = field(default_factory=BackboneConfig)


class Chart(NamedTuple):
    template: str
    rows: list[tuple[str, list[float]]]  # a prompt, and each model's share for it


def fill(template: str, labels: tuple[str, ...]) -> list[str]:
    first, *rest = template.split("{}")
    require(len(rest) in (1, 2), f"the template '{template}' must have one or two {{}}.")
    require(len(labels) ** len(rest) <= MAX_PROMPTS, f"'{template}' makes over 10,000 prompts.")
    chosen = permutations(labels, len(rest))
    return [first + "".join(map(str.__add__, words, rest)) for words in chosen]


def probe(config: ProbeConfig) -> None:
    labels = tuple(dict.fromkeys(config.labels))
    require(len(labels) > 1, "give two or more --labels: a chart shares the image among them.")
    presets = config.presets or (() if config.templates else PRESETS)
    templates = [*config.templates, *(template for name in presets for template in PRESETS[name])]
    prompts = {template: fill(template, labels) for template in templates}

    with heavy_imports():
        from schemas.runtime.html import check_page_path, inline_image, write_page
        from trainer.api import Model, read_image
        from trainer.checkpoint.loading import load_with_history
        from trainer.engine.device import default_device

    check_page_path(config.output)
    thumbnail = inline_image(read_image(str(config.image), 224))
    models = [load_with_history(config.checkpoint, config.clip)]
    if config.checkpoint:
        models.insert(0, load_with_history(None, models[0].origin()))
    shares: dict[str, list[list[float]]] = {template: [] for template in prompts}
    for trained in models:
        model = Model(trained.model).to(default_device())
        image = model.embed_images([config.image])[0]
        for template, texts in prompts.items():
            shares[template].append((SCALE * model.embed_texts(texts) @ image).softmax(0).tolist())

    names = [trained.name for trained in models]
    charts = [
        Chart(template, [(text, [s[n] for s in shares[template]]) for n, text in enumerate(texts)])
        for template, texts in prompts.items()
    ]
    rows = [[text, *(f"{x:.2f}" for x in found)] for chart in charts for text, found in chart.rows]
    print_table(["prompt", *names], rows)
    write_page(
        config.output, "trainer", "probe.html", thumbnail=thumbnail, names=names, charts=charts
    )
    say(f"Wrote {config.output}.")


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        probe(parse(ProbeConfig, argv, __doc__))


if __name__ == "__main__":
    main()
