"""Packs the running code as a wheel for remote workers.

It needs no build tools and no pyproject.toml, so it works from a clone and from an installed copy.
"""

from collections.abc import Iterator
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from wheel.wheelfile import WheelFile

DISTRIBUTION = "knowledge-clip"
WORKER_EXTRAS = ("pipeline", "gcs", "s3")


def worker_requirements() -> Iterator[str]:
    """Yields pyproject.toml's dependencies and `WORKER_EXTRAS`, from the installed metadata."""
    for requirement in map(Requirement, requires(DISTRIBUTION) or ()):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in WORKER_EXTRAS):
            requirement.marker = None  # the workers install the wheel without naming an extra
            yield str(requirement)


def write_worker_wheel(folder: Path) -> Path:
    """Writes the wheel and returns its path. Workers install it, and its requirements, with pip."""
    stem = f"knowledge_clip-{version(DISTRIBUTION)}"
    root = Path(__file__).parents[2]
    metadata = [
        "Metadata-Version: 2.1",
        f"Name: {DISTRIBUTION}",
        f"Version: {version(DISTRIBUTION)}",
        *(f"Requires-Dist: {requirement}" for requirement in worker_requirements()),
    ]
    path = folder / f"{stem}-py3-none-any.whl"
    with WheelFile(path, "w") as wheel:
        for file in sorted([*root.glob("schemas/**/*.py"), *root.glob("pipeline/**/*.py")]):
            wheel.write(str(file), file.relative_to(root).as_posix())
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
        wheel.writestr(
            f"{stem}.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
    return path
