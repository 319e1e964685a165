"""Chart which of several prompts fits an image best, for a checkpoint and for its starting CLIP.

Each template is filled with the labels, and its chart shows the softmax over those prompts, as the
paper's bar charts do. Example:

    python -m trainer.probe car.jpg --checkpoint out/run --labels car house --presets colour
"""

from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path
from typing import Literal

import tyro

from schemas.errors import exit_on_user_error, require
from schemas.runtime.cli import heavy_imports, parse
from trainer.config.model import BackboneConfig

COLOURS = ("white", "black", "red", "green", "blue", "yellow")
PRESETS = {
    "negation": ["a photo of {}", "not a photo of {}"],
    "colour": [f"a photo of {colour} {{}}" for colour in COLOURS],
    "size": ["small {} and big {}"],
    "position": ["{} on the left and {} on the right"],
}
MAX_PROMPTS = 10_000


@dataclass(frozen=True)
class ProbeConfig:
    image: tyro.conf.Positional[Path]
    """The image."""
    labels: tuple[str, ...]
    """Two or more words or phrases, which fill the {} of each template."""
    templates: tuple[str, ...] = ()
    """Prompts with {} in them, one for each chart. Two {} take every ordered pair of labels."""
    presets: tuple[Literal["negation", "colour", "size", "position"], ...] = ()
    """Groups of the paper's templates. With no --templates, the default is all four."""
    checkpoint: str | None = None
    """A run, a checkpoint or an export. Without it, only plain CLIP is charted."""
    output: str = "probe.html"
    """The page to write."""
    clip: BackboneConfig = field(default_factory=BackboneConfig)


def prompts_by_template(config: ProbeConfig) -> dict[str, list[str]]:
    """Returns each chosen template with its prompts."""
    labels = tuple(dict.fromkeys(config.labels))
    require(len(labels) > 1, "give two or more --labels: a chart compares them with each other.")
    presets = config.presets if config.presets or config.templates else PRESETS
    templates = [*config.templates, *(template for name in presets for template in PRESETS[name])]
    return {template: _fill(template, labels) for template in templates}


def _fill(template: str, labels: tuple[str, ...]) -> list[str]:
    """Returns the template filled with each label, or with each ordered pair if it has two {}."""
    slots = template.count("{}")
    require(slots in (1, 2), f"the template '{template}' must have one or two {{}}.")
    require(
        len(labels) ** slots <= MAX_PROMPTS, f"'{template}' makes over {MAX_PROMPTS:,} prompts."
    )
    # str.format would trip over any other braces in the template.
    pattern = template.replace("%", "%%").replace("{}", "%s")
    return [pattern % chosen for chosen in permutations(labels, slots)]


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config = parse(ProbeConfig, argv, __doc__)
        prompts = prompts_by_template(config)
        with heavy_imports():
            from trainer.tools.prompt_charts import write_charts

        write_charts(str(config.image), prompts, config.checkpoint, config.clip, config.output)


if __name__ == "__main__":
    main()
