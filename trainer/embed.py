"""Write the embeddings of a folder of images, or of a table's images and texts, to Parquet.

Example:

    python -m trainer.embed --checkpoint out/run --data photos --output photos.parquet
"""

from schemas.errors import exit_on_user_error
from schemas.runtime.cli import heavy_imports, parse
from trainer.config.tasks import EmbedConfig


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config = parse(EmbedConfig, argv, __doc__)
        with heavy_imports():
            from trainer.tools.collection import embed_collection

        embed_collection(config)


if __name__ == "__main__":
    main()
