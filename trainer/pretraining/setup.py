"""Sets up a pre-training run from its flags: the data, the model, the teacher and the objective."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from schemas.errors import require
from schemas.io import storage
from schemas.manifest import LONG_TEXTS, TRAINED_FACTS
from schemas.relations import CAPTION_OF, reversed_phrase
from schemas.shard_reader import ShardReader
from trainer.captions.setup import caption_spec, check_has_captions
from trainer.checkpoint.loading import build_checksum
from trainer.config.training import PretrainConfig
from trainer.engine.loop import train
from trainer.engine.messages import describe_fact, truncation_note
from trainer.engine.objective import TrainSpec, sum_of_specs
from trainer.engine.ranks import World, join_world
from trainer.engine.run import Run
from trainer.model.backbones import check_start_unchanged, starting_clip
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.towers import Towers
from trainer.pretraining import held_out
from trainer.pretraining.collate import make_batch
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.stream import Stream


def pretrain(config: PretrainConfig) -> None:
    """Starts or resumes the run in `config.output`, and trains it to its last step."""
    reader = ShardReader(config.shards)
    stream = _open_stream(reader, config) if config.on_graphs else None
    if config.on_captions:
        check_has_captions(reader, config.captions)
    resume_settings = {
        "shards": build_checksum(reader),
        "reverse": config.reverse,
        "init": config.init,
        **config.clip.identity(config.init),
        **asdict(config.weights),
        **{flag: x if config.on_captions else None for flag, x in asdict(config.captions).items()},
    }
    with join_world() as world, Run(config, world, resume_settings) as run:
        if run.finished:
            return
        reader.check_sizes(world.rank, world.size)
        loaded = run.load_model(config.init)
        model = loaded.model

        # Checkpoints list what the model has seen, so that evaluation can detect leaks.
        in_shards = reader.seen()
        loaded.seen |= in_shards
        if TRAINED_FACTS not in reader.manifest.tables:  # shards before format 3 list no facts
            loaded.unlisted_data = sorted({*loaded.unlisted_data, build_checksum(reader)})

        specs = []
        dev_samples = {}
        if stream:
            model.set_relations(_relation_classes(reader.manifest.relations, config.reverse))
            if world.is_main:
                world.say("\n".join(_describe_data(reader, stream, model)))
                dev_samples = held_out.dev_samples(reader, loaded.seen, in_shards)
        teacher = _load_teacher(model, config, world)
        if stream:
            kd_teacher = teacher if config.weights.kd_weight else None
            specs.append(
                TrainSpec(
                    Pretraining(model, kd_teacher, config.weights),
                    make_batch=partial(make_batch, stream, model.packer, model.config.relations),
                    data_progress=stream.progress,
                    evaluate=partial(held_out.score, model, dev_samples, config.runtime.precision),
                    evaluate_every=config.evaluate_every,
                )
            )
        if config.on_captions:
            specs.append(caption_spec(reader, model, teacher, config, world))
        train(run, loaded, sum_of_specs(specs))
        if dev_samples:
            held_out.print_change(storage.join(config.output, "held_out.jsonl"))


def _open_stream(reader: ShardReader, config: PretrainConfig) -> Stream:
    stream = Stream(
        reader,
        config.recipe.batch_size,
        config.recipe.seed,
        subgraphs=config.weights.g2e_weight > 0,
        reverse=config.reverse,
    )
    require(
        stream.per_batch["triplets"] or not config.reverse,
        f"--reverse needs a graph, and {config.shards} has none.",
    )
    return stream


def _relation_classes(phrases: list[str], reverse: bool) -> list[str]:
    """Returns the classes of E2R: the shards' relations, and with `reverse` their inverses."""
    inverses = (reversed_phrase(phrase) for phrase in phrases if reverse and phrase != CAPTION_OF)
    return list(dict.fromkeys([*phrases, *inverses]))


def _describe_data(reader: ShardReader, stream: Stream, model: KnowledgeClip) -> Iterator[str]:
    """Yields lines that let the user check the data before the run starts.

    They give each source's size, three triplets, the truncated texts and a batch's mix.
    """
    sizes = (
        f"{report.counts.triplets - report.counts.dev - report.counts.test:,} of {source}"
        for source, report in reader.manifest.sources.items()
    )
    yield f"Reading {reader.url}. Training triplets: {', '.join(sizes)}, such as:"
    first_shard = next(
        numbers for shard, numbers in reader.shards() if shard.kind in ("triplets", "pairs")
    )
    for _key, record in reader.read(first_shard[:3]):
        yield f"  {describe_fact(record.value)}"
    if LONG_TEXTS in reader.manifest.tables:
        texts = reader.table(LONG_TEXTS).read()["text"].to_pylist()
        if note := truncation_note(*model.packer.count_truncated(texts)):
            yield note

    per_batch = stream.per_batch
    yield (
        f"A batch is {per_batch['triplets']} graph triplets, {per_batch['pairs']} pairs "
        f"and {per_batch['subgraphs']} subgraphs."
    )
    if not per_batch["pairs"]:
        yield "The shards hold no pairs, so graph triplets fill the batch."
    if not per_batch["triplets"]:
        yield "The shards hold no graph, so pairs fill the batch."


def _load_teacher(model: KnowledgeClip, config: PretrainConfig, world: World) -> Towers | None:
    """Returns the teacher of KD and the anchors: the CLIP that the model started from, or None."""
    is_wanted = config.weights.kd_weight or config.captions.anchor_weight
    if not (is_wanted and model.config.has_known_start):
        world.say("KD is off: it needs --kd-weight above 0, and a pretrained or tiny backbone.")
        return None
    if config.recipe.freeze == "both" and not config.init:
        return model.towers  # they stay equal to that CLIP, so no copy is needed
    check_start_unchanged(model.config)
    return Towers(model.config, starting_clip(model.config)).eval()
