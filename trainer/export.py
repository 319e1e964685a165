"""Write a checkpoint's two towers as a folder that stock open_clip loads.

The fusion layers stay behind, so score the export with trainer.evaluate. Example:

    python -m trainer.export --checkpoint out/run --output out/towers
"""

from dataclasses import dataclass

from schemas.cli import heavy_imports, parse
from schemas.console import say
from schemas.errors import reported


@dataclass(frozen=True)
class Command:
    checkpoint: str
    """A run or a checkpoint."""
    output: str
    """A new or empty folder."""
    overwrite: bool = False
    """Replace an earlier export, or write beside other files. Those are never replaced."""


def main(argv: list[str] | None = None) -> None:
    with reported():
        command = parse(Command, argv, __doc__)
        with heavy_imports():
            from trainer.exports import check_folder
            from trainer.trained import export_towers, load_trained

        check_folder(command.output, command.overwrite)
        export_towers(load_trained(command.checkpoint), command.output, command.overwrite)
        say(f"Load: open_clip.create_model_and_transforms({'local-dir:' + command.output!r}).")


if __name__ == "__main__":
    main()
