"""Write the embeddings of a folder of pictures, or of a table's pictures and texts, to Parquet.

Example:

    python -m trainer.embed --checkpoint out/run --data photos --output photos.parquet
"""

from dataclasses import dataclass, field

from schemas.cli import heavy_imports, parse
from schemas.errors import reported
from trainer.options import Backbone, Precision


@dataclass(frozen=True)
class Command:
    data: str
    """A folder or an archive of pictures; or a table with a column of pictures, texts or both."""
    output: str
    """The Parquet file to write."""
    checkpoint: str | None = None
    """A run, a checkpoint or an export. Without it, plain CLIP."""
    images: str | None = None
    """A table's pictures, if they are not beside it."""
    columns: tuple[str, ...] = ()
    """Which column of a table is which, by heading: image=Photo text=Title."""
    overwrite: bool = False
    """Replace earlier embeddings at --output. Any other file is never replaced."""
    precision: Precision = "auto"
    """auto is fp32 on a CPU and bf16 on a GPU."""
    start: Backbone = field(default_factory=Backbone)


def main(argv: list[str] | None = None) -> None:
    with reported():
        command = parse(Command, argv, __doc__)
        with heavy_imports():
            from trainer.collection import embed_collection

        embed_collection(**vars(command))


if __name__ == "__main__":
    main()
