"""Whole recipes for trainer.train, each as the flags that it stands for."""

import sys
from argparse import ArgumentParser

PRESETS = {
    "compositional": """
        --steps 1000 --batch-size 24 --freeze image --text-blocks 6 --tower-lr 6e-5 --blend 0.8
        --fusion small --e2e-weight 0 --e2r-weight 0 --g2e-weight 0 --kd-weight 0
        --caption-weight 1 --hubness-weight 0.08 --hard-negative-weight 4 --rewording-weight 0.2
        --negation-weight 0.3 --anchor-weight 50
    """
}


def with_preset(argv: list[str] | None) -> list[str]:
    """Puts the flags of --preset before the user's own, since the last use of a flag counts."""
    argv = sys.argv[1:] if argv is None else argv
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--preset", nargs="?")
    return [*PRESETS.get(parser.parse_known_args(argv)[0].preset, "").split(), *argv]
