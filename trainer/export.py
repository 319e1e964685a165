"""Write a checkpoint's two towers as a folder that stock open_clip loads.

The fusion layers stay behind, so score the export with trainer.evaluate. Example:

    python -m trainer.export --checkpoint out/run --output out/towers
"""

from dataclasses import dataclass

from schemas import storage
from schemas.cli import heavy_imports, parse
from schemas.console import say
from schemas.errors import reported, require


@dataclass(frozen=True)
class Command:
    checkpoint: str
    """A run or a checkpoint."""
    output: str
    """A new or empty folder."""
    overwrite: bool = False
    """Write into a folder that is not empty."""


def main(argv: list[str] | None = None) -> None:
    with reported():
        command = parse(Command, argv, __doc__)
        with heavy_imports():
            from trainer.trained import export_towers, load_trained

        require(
            command.overwrite or not storage.list_names(command.output),
            f"{command.output} is not empty. Pass --overwrite, or choose another --output.",
        )
        export_towers(load_trained(command.checkpoint), command.output)
        say(f"Load: open_clip.create_model_and_transforms({'local-dir:' + command.output!r}).")


if __name__ == "__main__":
    main()
