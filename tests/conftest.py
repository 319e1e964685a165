import os
from pathlib import Path

import pytest
from helpers import build
from hypothesis import settings

from pipeline.synthetic.formats import write_world

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "KCLIP_REAL_DATA" not in os.environ:
        pytest.skip("needs the real samples: set KCLIP_REAL_DATA")
    return Path(os.environ["KCLIP_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def real_shards(real_data, tmp_path_factory):
    return build(real_data, tmp_path_factory.mktemp("real") / "shards")


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """The synthetic world, packed as the real data is downloaded."""
    root = tmp_path_factory.mktemp("world")
    write_world(root, pictures=60)
    return root


@pytest.fixture(scope="session")
def shards(world, tmp_path_factory):
    output = tmp_path_factory.mktemp("built") / "shards"
    return build(world, output, "--held-out=0.2", "--images-per-shard=100")


@pytest.fixture
def loose(tmp_path):
    """An unpacked world of the test's own, to damage."""
    write_world(tmp_path / "data", pictures=24, packed=False)
    return tmp_path / "data"
