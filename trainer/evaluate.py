"""Score a checkpoint on a task, beside a baseline, on items that neither was trained on.

Examples:

    python -m trainer.evaluate retrieval --checkpoint out/run --data flickr30k
    python -m trainer.evaluate links --checkpoint out/run --data out/shards --split dev
"""

from schemas.errors import exit_on_user_error
from schemas.runtime.cli import heavy_imports, parse
from trainer.config.tasks import EvaluateConfig


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config = parse(EvaluateConfig, argv, __doc__)
        with heavy_imports():
            from trainer.evaluation.setup import evaluate

        evaluate(config)


if __name__ == "__main__":
    main()
