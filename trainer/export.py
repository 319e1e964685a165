"""Write a checkpoint's two towers as a folder that stock open_clip loads.

The fusion layers are left out, which changes the embeddings, so score the export itself with
trainer.evaluate. Example:

    python -m trainer.export --checkpoint out/run --output out/towers
"""

from dataclasses import dataclass

from schemas.errors import exit_on_user_error
from schemas.runtime.cli import heavy_imports, parse
from schemas.runtime.console import say
from trainer.config.model import check_blend


@dataclass(frozen=True)
class ExportConfig:
    checkpoint: str
    """A checkpoint, or a run's folder for its newest checkpoint."""
    output: str
    """A new or empty folder."""
    overwrite: bool = False
    """Replace an earlier export, or write beside other files. No other file is ever replaced."""
    blend: float | None = None
    """The share of the checkpoint's trained towers in a mean with the CLIP that they started from.
    By default its run's --blend."""

    def __post_init__(self) -> None:
        check_blend(self.blend)


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config = parse(ExportConfig, argv, __doc__)
        with heavy_imports():
            from trainer.checkpoint import exports
            from trainer.checkpoint.loading import load_with_history

        exports.check_folder(config.output, config.overwrite)  # before the slow load
        loaded = load_with_history(config.checkpoint, blend=config.blend)
        exports.write(
            config.output,
            config.overwrite,
            loaded.model,
            loaded.tasks,
            loaded.unlisted_data,
            loaded.seen,
        )
        say(f"Load: open_clip.create_model_and_transforms({'local-dir:' + config.output!r}).")


if __name__ == "__main__":
    main()
