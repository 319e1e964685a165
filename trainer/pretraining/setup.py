"""Joins shards, model and objective into a run."""

from dataclasses import asdict
from functools import partial

from schemas.errors import require
from schemas.io import storage
from schemas.manifest import TRAINED_FACTS
from schemas.relations import CAPTION_OF, reversed_phrase
from schemas.shard_reader import ShardReader
from trainer.checkpoint.loading import build_checksum
from trainer.config.training import PretrainConfig
from trainer.engine.loop import TrainSpec, train
from trainer.engine.ranks import World, join_world
from trainer.engine.run import Run
from trainer.model.backbones import check_start_unchanged, starting_clip
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.towers import Towers
from trainer.pretraining import held_out
from trainer.pretraining.collate import PretrainBatch, collate
from trainer.pretraining.objective import Pretraining
from trainer.pretraining.preview import account_of
from trainer.pretraining.stream import Stream


def pretrain(config: PretrainConfig) -> None:
    build = ShardReader(config.shards)
    stream = Stream(
        build,
        config.recipe.batch_size,
        config.recipe.seed,
        config.weights.g2e_weight > 0,
        config.reverse,
    )
    require(
        stream.counts["triplets"] or not config.reverse,
        f"--reverse needs a graph, and {config.shards} has none.",
    )
    identity = {"shards": build_checksum(build), "reverse": config.reverse, "init": config.init}
    identity |= config.clip.identity(config.init) | asdict(config.weights)
    with (
        join_world() as world,
        Run(config.output, config.recipe, config.runtime, world, **identity) as run,
    ):
        if run.finished:
            return
        build.check_sizes(world.rank, world.size)
        trained = run.start(config.init, config.clip)
        offered = build.seen()
        trained.seen |= offered
        if TRAINED_FACTS not in build.manifest.tables:
            trained.unlisted_data = sorted({*trained.unlisted_data, build_checksum(build)})
        model = trained.model
        model.adopt_relations(_classes(build.manifest.relations, config.reverse))
        teacher = (
            _teacher(model, config.recipe.freeze == "both" and not config.init)
            if config.weights.kd_weight
            else None
        )
        if world.is_main:
            world.say("\n".join(account_of(build, model.packer)))
        _describe(stream, teacher, world)
        dev = held_out.dev_samples(build, trained.seen, offered) if world.is_main else {}
        course = TrainSpec(
            Pretraining(model, teacher, config.weights),
            prepare=PretrainBatches(stream, model),
            details=stream.progress,
            evaluate=partial(held_out.score, model, dev, config.runtime.precision),
            evaluate_every=config.evaluate_every,
        )
        train(run, trained, course)
        if dev:
            held_out.print_change(storage.join(config.output, "held_out.jsonl"))


class PretrainBatches:
    """Goes to the loader's workers, so it holds no weights."""

    def __init__(self, stream: Stream, model: KnowledgeClip) -> None:
        self._stream, self._packer = stream, model.packer
        self._classes = {phrase: number for number, phrase in enumerate(model.config.relations)}

    def __call__(self, step: int, piece: int, pieces: int) -> PretrainBatch:
        samples, has_pairs = (
            self._stream.samples(step, piece, pieces),
            self._stream.counts["pairs"] > 0,
        )
        return collate(*samples, self._packer, self._classes, has_pairs)


def _classes(phrases: list[str], reverse: bool) -> list[str]:
    backwards = (reversed_phrase(p) for p in phrases if reverse and p != CAPTION_OF)
    return list(dict.fromkeys([*phrases, *backwards]))


def _teacher(model: KnowledgeClip, stays_clip: bool) -> Towers | None:
    config = model.config
    if config.pretrained is None and config.tower_seed is None:
        return None
    if stays_clip:
        return model.towers
    check_start_unchanged(config)
    return Towers(config, starting_clip(config)).eval()


def _describe(stream: Stream, teacher: Towers | None, world: World) -> None:
    triplets, pairs, subgraphs = stream.counts.values()
    world.say(f"A batch is {triplets} graph triplets, {pairs} pairs and {subgraphs} subgraphs.")
    if not (triplets and pairs):
        absent, present = ("pairs", "graph triplets") if triplets else ("graph", "pairs")
        world.say(f"The shards hold no {absent}, so {present} fill the batch.")
    if teacher is None:
        world.say("KD is off: it needs pretrained weights and a weight above 0.")
