"""Write a small synthetic world in the formats of the five data sets. Example:

python -m pipeline.synthetic --output out/world
"""

from pathlib import Path

import tyro

from pipeline.synthetic.formats import write_world
from schemas.errors import exit_on_user_error, require
from schemas.runtime.console import say


def write(output: Path, pictures: int = 400, seed: int = 0, packed: bool = True) -> None:
    """
    Args:
        output: A new or empty folder, which becomes an --input for pipeline.build.
        pictures: The number of images in each of Visual Genome, CC3M and COCO.
        seed: Decides the scenes.
        packed: Write zips and tars, as the real data sets are downloaded.
    """
    require(pictures >= 4, "--pictures must be at least 4.")
    # The files have the names of the real downloads, and must never replace them.
    require(not any(output.glob("*")), f"{output} is not empty. Choose another --output.")
    write_world(output, pictures, seed, packed)
    say(f"Wrote a synthetic world to {output}.")


if __name__ == "__main__":
    with exit_on_user_error():
        tyro.cli(write, description=__doc__)
