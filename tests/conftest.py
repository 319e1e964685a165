import os
import shutil
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from playwright.sync_api import sync_playwright

from pipeline.synthetic.formats import write_world
from tests.support.helpers import build
from tests.support.synthetic_tasks import write_tasks
from trainer import finetune

pytest_plugins = ["tests.support.stores", "tests.support.own_graphs"]

# Cloud clients talk to servers on loopback only, and never look for a machine's identity.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")

SLOW_FIXTURES = {"real_data", "browse", "s3", "gcs"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks as slow every test that needs the real samples, a browser or an object store."""
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def real_data():
    if "KCLIP_REAL_DATA" not in os.environ:
        pytest.skip("needs the real samples: set KCLIP_REAL_DATA")
    return Path(os.environ["KCLIP_REAL_DATA"]).resolve()


@pytest.fixture(scope="session")
def wordnet():
    folder = Path("/usr/share/wordnet")
    if not folder.exists():
        pytest.skip(f"needs WordNet in {folder}: apt-get install wordnet-base")
    return folder


@pytest.fixture(scope="session")
def real_shards(real_data, tmp_path_factory):
    return build(real_data, tmp_path_factory.mktemp("real") / "shards")


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """The synthetic world, packed as the real data is downloaded."""
    root = tmp_path_factory.mktemp("world")
    write_world(root, images=60)
    return root


@pytest.fixture(scope="session")
def shards(world, tmp_path_factory):
    output = tmp_path_factory.mktemp("built") / "shards"
    return build(world, output, "--held-out=0.2", "--images-per-shard=100")


@pytest.fixture
def loose(tmp_path):
    """An unpacked world of the test's own, to damage."""
    write_world(tmp_path / "data", images=24, packed=False)
    return tmp_path / "data"


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    root = tmp_path_factory.mktemp("tasks")
    write_tasks(root)
    return root


@pytest.fixture(scope="session")
def tuned(tasks, tmp_path_factory):
    """The tiny model, fine-tuned for retrieval."""
    output = tmp_path_factory.mktemp("tuned")
    paths = [f"--data={tasks}/flickr", f"--output={output}"]
    finetune.main(["retrieval", *paths, "--backbone=tiny", "--steps=120"])
    return output


@pytest.fixture
def browse():
    """Opens a file in Chromium, and fails if the page asks for anything or opens a dialog."""
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (program := next(found, None)):
        pytest.skip("needs Chromium on PATH")
    events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page(offline=True)
        page.on("request", lambda request: events.append(request.url))
        page.on("dialog", lambda dialog: events.append(dialog.message))
        page.on("console", lambda message: events.append(message.text))

        def open_file(path):
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            events.clear()
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            return page

        yield open_file
