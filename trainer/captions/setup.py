"""Checks that the shards suit the losses on captions, and puts those losses' parts together."""

from schemas.errors import require
from schemas.rewrites import MEMBER, rewrites_of
from schemas.runtime.console import describe_item
from schemas.shard_reader import ShardReader
from trainer.captions.batches import CaptionBatches
from trainer.captions.image_cache import ImageCache
from trainer.captions.objective import CaptionTraining
from trainer.config.training import CaptionLosses, PretrainConfig
from trainer.engine.objective import TrainSpec
from trainer.engine.ranks import World
from trainer.model.knowledge_clip import KnowledgeClip
from trainer.model.towers import Towers


def check_has_captions(reader: ShardReader, losses: CaptionLosses) -> None:
    """Raises a UserError if a loss that is on would have nothing to train on."""
    firsts = {shard.source: numbers[0] for shard, numbers in reader.shards("pairs")}
    require(firsts, f"{reader.url} holds no images with captions. Build it with --pairs.")
    needs_rewrites = any(
        weight for name, weight in losses.weights.items() if name not in ("caption", "hubness")
    )
    require(
        not needs_rewrites or any(MEMBER in r.members for _, r in reader.read(firsts.values())),
        f"the captions of {reader.url} have no hard negatives. Build it with --wordnet.",
    )


def caption_spec(
    reader: ShardReader,
    model: KnowledgeClip,
    teacher: Towers | None,
    config: PretrainConfig,
    world: World,
) -> TrainSpec:
    """Embeds the images unless they are cached, and returns what the loop needs."""
    shards = [numbers for _, numbers in reader.shards("pairs")]
    world.say(f"Reading {reader.url}: {sum(map(len, shards)):,} images with captions, such as:")
    for _key, record in reader.read(shards[0][:3]):
        caption = rewrites_of(record).captions[0]
        negatives = [texts[0] for texts in caption.hard_negatives.values()]
        but_not = f", and not {describe_item(negatives)}" if negatives else ""
        world.say(f"  {describe_item([caption.text])}{but_not}")
    cache = ImageCache(reader, model, config.cache, config.runtime.precision, world)
    batches = CaptionBatches(
        reader, cache, model.packer, config.captions, config.recipe.batch_size, config.recipe.seed
    )
    objective = CaptionTraining(model, teacher, cache, config.captions)
    return TrainSpec(objective, batches, batches.progress)
