"""Time whole builds beside their peers. Each command prints JSON Lines.

Example:

    KCLIP_REAL_DATA=samples python benchmarks/build.py coco --img2dataset peer/bin/img2dataset
"""

import json
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import tyro
import workloads
from measure import Measured, best_of, measure
from workloads import cached

WORK = Path("out/benchmarks")  # inputs are kept here between runs
OUTPUT = WORK / "output"
# Plans one source, and prints the estimated size of its shards.
PLAN_ONLY = """
import sys
from pipeline.config import Settings
from pipeline.job.stages import Job, plan_source
from pipeline.output.build_folder import BuildFolder
data, output, source, *flags = sys.argv[1:]
settings = Settings(hard_negatives=bool(flags))
job = Job(BuildFolder(output), sources=(source,), input=data, settings=settings)
tasks, _ = plan_source(job, source)
print(sum(task.expected_bytes for task in tasks))
"""


def measure_clean(command: list[object]) -> Measured:
    """Removes the previous output, and times the command."""
    shutil.rmtree(OUTPUT, ignore_errors=True)
    return measure(command)


def build_command(data: Path) -> list[object]:
    return [sys.executable, "-m", "pipeline.build", "--input", data, "--output", OUTPUT]


def build(data: Path) -> Measured:
    """Builds `data` into `OUTPUT`, and times it."""
    return measure_clean(build_command(data))


def print_row(**row: object) -> None:
    print(json.dumps(row), flush=True)


def compare(work: str, data: Path, peer: list[object], repeats: int) -> None:
    """Prints the best times of the `peer` command and of our build of `data`."""
    theirs, ours = best_of(repeats, peer, build_command(data), run=measure_clean)
    print_row(
        work=work,
        seconds=ours.seconds,
        peer_seconds=theirs.seconds,
        ratio=round(theirs.seconds / ours.seconds, 2),
        peak_gb=ours.peak_gb,
        cores_busy=round(ours.cpu_seconds / ours.seconds, 2),
    )


def coco(img2dataset: Path, images: int = 8000, repeats: int = 2) -> None:
    """Builds shards of COCO images, beside img2dataset on two processes."""
    data = cached(WORK / f"coco-{images}", partial(workloads.coco, count=images))
    rows = [f"{path.resolve().as_uri()}\ta caption\n" for path in sorted(data.glob("coco/*/*.jpg"))]
    (data / "urls.tsv").write_text("url\tcaption\n" + "".join(rows))
    flags = (
        "--input_format tsv --url_col url --caption_col caption --output_format webdataset "
        "--processes_count 2 --thread_count 1 --image_size 224 --resize_mode center_crop "
        f"--number_sample_per_shard {images // 4}"
    )
    offline = "env", "NO_ALBUMENTATIONS_UPDATE=1", "WANDB_MODE=disabled"
    paths = "--url_list", data / "urls.tsv", "--output_folder", OUTPUT
    peer = [*offline, img2dataset, *paths, *flags.split()]
    compare(f"{images} COCO images", data, peer, repeats)


def crops(photos: int = 8000, repeats: int = 2) -> None:
    """Builds Visual Genome, beside a Pillow script that cuts the same crops."""
    data = cached(WORK / f"genome-{photos}", partial(workloads.visual_genome, count=photos))
    build(data)  # the peer cuts the boxes that this build chooses
    script = Path(__file__).parent / "peers/pillow_crops.py"
    boxes = measure([sys.executable, script, "list", OUTPUT]).output
    (data / "boxes.txt").write_text(boxes)
    peer: list[object] = [sys.executable, script, "cut", data, OUTPUT]
    compare(f"{photos} photos, {len(boxes.splitlines())} crops", data, peer, repeats)


def conceptnet(lines: int = workloads.CONCEPTNET_LINES, repeats: int = 2) -> None:
    """Builds a synthetic ConceptNet from one gzip file, beside `gzip -dc` of that file."""
    data = cached(WORK / f"conceptnet-{lines}", partial(workloads.conceptnet, lines=lines))
    (file,) = data.glob("conceptnet/*.gz")
    peer: list[object] = ["sh", "-c", f"gzip -dc {shlex.quote(str(file))} >/dev/null"]
    compare(f"{lines} ConceptNet lines", data, peer, repeats)


def plans() -> None:
    """Plans each source from synthetic annotations of full size, and writes no shard."""
    lines = workloads.CONCEPTNET_LINES

    def cc3m(root: Path) -> None:  # 576 tars, as hard links to one file
        workloads.cc3m(root, 5000, per_tar=5000)
        for number in range(1, 576):
            (root / f"cc3m/cc3m-train-{number:04d}.tar").hardlink_to(
                root / "cc3m/cc3m-train-0000.tar"
            )

    inputs = {
        "visualsem": cached(WORK / "full-visualsem", partial(workloads.visualsem, count=89_896)),
        "visual_genome": cached(
            WORK / "full-genome", partial(workloads.visual_genome, count=108_077, links=22)
        ),
        "conceptnet": cached(
            WORK / f"conceptnet-{lines}", partial(workloads.conceptnet, lines=lines)
        ),
        "cc3m": cached(WORK / "full-cc3m", cc3m),
        "coco": cached(WORK / "full-coco", partial(workloads.coco, count=123_287)),
    }
    inputs["visual_genome --hard-negatives"] = inputs["visual_genome"]
    for source, data in inputs.items():
        run = measure_clean([sys.executable, "-c", PLAN_ONLY, data, OUTPUT, *source.split()])
        shards_gb = round(float(run.output) / 1e9, 1)
        print_row(plan=source, seconds=run.seconds, peak_gb=run.peak_gb, shards_gb=shards_gb)


def scale(images: int = 2000) -> None:
    """Builds this many images, and ten times as many, from a folder, a zip and tars."""
    forms: dict = {
        "coco": workloads.coco,
        "zip": partial(workloads.coco, packed=True),
        "tars": workloads.cc3m,
    }
    for form, make in forms.items():
        for count in (images, 10 * images):
            run = build(cached(WORK / f"{form}-{count}", partial(make, count=count)))
            size = sum(path.stat().st_size for path in OUTPUT.glob("*/*.tar"))
            print_row(
                input=form,
                images=count,
                seconds=run.seconds,
                peak_gb=run.peak_gb,
                shards_gb=round(size / 1e9, 2),
            )


if __name__ == "__main__":
    commands: dict = {
        command.__name__: command for command in (coco, crops, conceptnet, plans, scale)
    }
    tyro.extras.subcommand_cli_from_dict(commands, description=__doc__)
