"""Packs the running code as a wheel for remote workers, from a clone or an installed copy alike."""

from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement
from wheel.wheelfile import WheelFile

DISTRIBUTION = "knowledge-clip"
WORKER_EXTRAS = ("pipeline", "gcs", "s3")


def worker_requirements() -> list[str]:
    found = []
    for requirement in map(Requirement, requires(DISTRIBUTION) or ()):
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in WORKER_EXTRAS):
            found.append(str(requirement))
    return found


def write_worker_wheel(folder: Path) -> Path:
    """Beam's workers install it with pip, and with it what it requires."""
    stem, root = f"knowledge_clip-{version(DISTRIBUTION)}", Path(__file__).parents[2]
    metadata = [
        "Metadata-Version: 2.1",
        f"Name: {DISTRIBUTION}",
        f"Version: {version(DISTRIBUTION)}",
    ]
    metadata += [f"Requires-Dist: {requirement}" for requirement in worker_requirements()]
    path = folder / f"{stem}-py3-none-any.whl"
    with WheelFile(path, "w") as wheel:
        for package in ("schemas", "pipeline"):
            for file in sorted((root / package).rglob("*.py")):
                wheel.write(str(file), file.relative_to(root).as_posix())
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(metadata) + "\n")
        tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        wheel.writestr(f"{stem}.dist-info/WHEEL", tags)
    return path
