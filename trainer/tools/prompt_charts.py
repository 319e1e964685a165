"""Scores prompts against one image, and draws the bar charts of `trainer.probe`."""

import torch

from schemas.runtime.console import print_table, say
from schemas.runtime.html import check_page_path, inline_image, write_page
from trainer.checkpoint.loading import load_with_history
from trainer.config.model import BackboneConfig
from trainer.engine.device import default_device, inference_precision
from trainer.inference.encoding import encode_queries_by_model
from trainer.model.queries import LazyImage, Query

LOGIT_SCALE = 100  # CLIP's, used for both models so that their bars can be compared


def write_charts(
    image_path: str,
    prompts: dict[str, list[str]],
    checkpoint: str | None,
    backbone: BackboneConfig,
    output: str,
) -> None:
    """Prints each model's softmax over each template's prompts, and writes them as an HTML page."""
    check_page_path(output)
    image = LazyImage.from_path(image_path)
    thumbnail = inline_image(image.load(224))
    loaded = [load_with_history(checkpoint, backbone)]
    if checkpoint:  # the CLIP that it started from is the baseline, and comes first
        loaded.insert(0, load_with_history(None, loaded[0].starting_backbone()))

    texts = [text for group in prompts.values() for text in group]
    y = encode_queries_by_model(
        [entry.model.to(default_device()) for entry in loaded],
        [Query.alone(image), *map(Query.alone, texts)],
        inference_precision("auto", default_device()),
    )
    cosines = torch.stack([vectors[1:] @ vectors[0] for vectors in y], 1)  # [texts, models]
    logits = (LOGIT_SCALE * cosines).split([len(group) for group in prompts.values()])
    charts = {  # from a template to its rows, each a prompt and every model's probability for it
        template: list(zip(group, group_logits.softmax(0).tolist(), strict=True))
        for (template, group), group_logits in zip(prompts.items(), logits, strict=True)
    }

    names = [entry.name for entry in loaded]
    rows = [
        [prompt, *(f"{probability:.2f}" for probability in probabilities)]
        for chart in charts.values()
        for prompt, probabilities in chart
    ]
    print_table(["prompt", *names], rows)
    write_page(output, "trainer", "probe.html", thumbnail=thumbnail, names=names, charts=charts)
    say(f"Wrote {output}.")
