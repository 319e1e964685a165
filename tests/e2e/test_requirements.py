"""Every package that the source imports is declared, in the extra of the side that imports it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.helpers import ROOT

OUR_PACKAGES = {"schemas", "pipeline", "trainer"}


def imported_packages(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.partition(".")[0]


@pytest.mark.parametrize("folder", sorted(OUR_PACKAGES))
def test_every_import_is_declared(folder):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"].get(folder, [])
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    providers = packages_distributions()
    undeclared = {
        package
        for package in set(imported_packages(folder)) - OUR_PACKAGES - sys.stdlib_module_names
        if declared.isdisjoint(map(canonicalize_name, providers[package]))
    }
    assert not undeclared
