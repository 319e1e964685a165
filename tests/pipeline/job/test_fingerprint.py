"""An unfinished build goes on only if its input is unchanged."""

from pipeline.config import OwnGraphConfig, Settings
from pipeline.job.transforms import Job
from pipeline.output.build_folder import BuildFolder
from pipeline.planning.exclusions import Exclusions
from tests.support.helpers import write


def test_an_unfinished_build_sees_that_an_image_outside_its_folder_has_changed(tmp_path):
    image = write(tmp_path / "elsewhere/a.jpg", "one")
    graph = OwnGraphConfig(
        str(write(tmp_path / "in/g.csv", f"head,relation,tail\n{image},is,red\n"))
    )
    job = Job(
        None, BuildFolder(f"{tmp_path}/out"), ("graph",), Settings(), Exclusions(), 1, 1, graph
    )
    before, again = (job.plan("graph")[0].fingerprint for _ in range(2))
    write(image, "another")
    assert before == again != job.plan("graph")[0].fingerprint
