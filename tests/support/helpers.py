"""Runs the commands as users do, and reads their output without the product's reader."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pipeline.build import main as build_main

ROOT = Path(__file__).parents[2]


def build(source, output, *flags):
    build_main(["--input", str(source), "--output", str(output), *map(str, flags)])
    return output


def refusal(function, *arguments):
    """The one message with which a command stops."""
    with pytest.raises(SystemExit) as stop:
        function(*arguments)
    assert str(stop.value.code).startswith("error: ")
    return stop.value.code


def python(*arguments, check=True, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def torchrun_command(script, *flags, ranks=1):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return [*launcher, f"--nproc-per-node={ranks}", script, *map(str, flags)]


def torchrun(script, *flags, ranks=1, **options):
    return python(*torchrun_command(script, *flags, ranks=ranks), **options)


def records(shards, pattern):
    """Each record's JSON, with its other members under "members"."""
    found = {}
    for path in sorted(Path(shards).glob(pattern)):
        with tarfile.open(path) as tar:
            for member in tar:
                key, _, suffix = member.name.partition(".")
                data = tar.extractfile(member).read()
                record = found.setdefault(key, {"key": key, "members": {}})
                if suffix == "json":
                    record.update(json.loads(data))
                else:
                    record["members"][suffix] = data
    return list(found.values())


def triplets(shards, source):
    """Training and held-out together."""
    return records(shards, f"**/{source}/triplets-*.tar")


def facts(shards, source):
    found = triplets(shards, source)
    return sorted((r["head"]["texts"][0], r["relation"], r["tail"]["texts"][0]) for r in found)


def report(shards, source):
    return json.loads((shards / "manifest.json").read_text())["sources"][source]


def rejects(shards):
    return pq.read_table(shards / "rejects.parquet").to_pylist()


def contents(folder, pattern="**/*"):
    files = (path for path in folder.glob(pattern) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB")).astype(int)


def photo(number):
    return encoded(Image.new("RGB", (20, 20), (number * 5 % 256, number // 50 * 40, 90)), "PNG")


def photos(root, *names):
    for number, name in enumerate(names):
        write(root / name, photo(number))
    return root
