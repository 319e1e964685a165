"""Fine-tune a checkpoint, or plain CLIP, on a task. The same command again resumes.

Example:

    torchrun trainer/finetune.py glue --checkpoint out/run --data glue/SST-2 --output out/sst2
"""

from schemas.errors import exit_on_user_error
from schemas.runtime.cli import heavy_imports, parse
from trainer.config.training import FinetuneConfig


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config = parse(FinetuneConfig, argv, __doc__)
        with heavy_imports():
            from trainer.finetuning.setup import finetune

        finetune(config)


if __name__ == "__main__":
    main()
