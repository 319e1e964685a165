"""Pre-train Knowledge-CLIP on the shards of pipeline.build. The same command again resumes.

Examples:

    torchrun trainer/train.py --shards out/shards --output out/run --steps 60 --batch-size 32
    python -m trainer.train --shards out/shards --output out/run --preset compositional
"""

from schemas.errors import exit_on_user_error
from schemas.runtime.cli import heavy_imports, parse
from trainer.config.presets import with_preset
from trainer.config.training import PretrainConfig


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config = parse(PretrainConfig, with_preset(argv), __doc__)
        with heavy_imports():
            from trainer.pretraining.setup import pretrain

        pretrain(config)


if __name__ == "__main__":
    main()
