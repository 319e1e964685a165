"""Write a checkpoint's two towers as a folder that stock open_clip loads.

The fusion layers stay behind, so score the export with trainer.evaluate. Example:

    python -m trainer.export --checkpoint out/run --output out/towers
"""

from dataclasses import dataclass

from schemas.errors import exit_on_user_error
from schemas.runtime.cli import heavy_imports, parse
from schemas.runtime.console import say


@dataclass(frozen=True)
class ExportConfig:
    checkpoint: str
    """A run or a checkpoint."""
    output: str
    """A new or empty folder."""
    overwrite: bool = False
    """Replace an earlier export, or write beside other files. Those are never replaced."""


def main(argv: list[str] | None = None) -> None:
    with exit_on_user_error():
        config = parse(ExportConfig, argv, __doc__)
        with heavy_imports():
            from trainer.checkpoint.exports import check_folder
            from trainer.checkpoint.loading import export_towers, load_with_history

        check_folder(config.output, config.overwrite)
        export_towers(load_with_history(config.checkpoint), config.output, config.overwrite)
        say(f"Load: open_clip.create_model_and_transforms({'local-dir:' + config.output!r}).")


if __name__ == "__main__":
    main()
