"""What a remote worker installs. pyproject.toml is the only list of its requirements."""

import re
import tomllib

from packaging.requirements import Requirement

from pipeline.job.worker_wheel import worker_requirements
from tests.support.helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def versions(requirements):
    return {r.name.replace(".", "-"): r.specifier for r in map(Requirement, requirements)}


def test_the_wheel_requires_what_pyproject_lists():
    """After a change to pyproject.toml, this fails until the package is installed again."""
    listed = [*PROJECT["dependencies"], *EXTRAS["pipeline"], *EXTRAS["gcs"], *EXTRAS["s3"]]
    assert versions(worker_requirements()) == versions(listed)


def test_the_dockerfile_is_in_step_with_pyproject():
    dockerfile = (ROOT / "Dockerfile").read_text()
    python = PROJECT["requires-python"].removeprefix(">=")
    beam = str(versions(EXTRAS["pipeline"])["apache-beam"]).removeprefix("==")
    assert f"apache/beam_python{python}_sdk:{beam} " in dockerfile
    assert set(re.findall(r"FROM python:([\d.]+)", dockerfile)) == {python}
    worker, trainer = (set(names.split(",")) for names in re.findall(r'\[([\w,]+)\]"', dockerfile))
    assert {"dataflow", "s3"} <= worker and worker | trainer <= set(EXTRAS)
    for sources in re.findall(r"^COPY ([^-].*) \S+$", dockerfile, re.MULTILINE):
        assert all((ROOT / name).exists() for name in sources.split())
