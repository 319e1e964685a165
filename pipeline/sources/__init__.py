"""The data sources: one module or folder for each data set that a build can read.

To add a source called `mine`:

1. Copy coco.py to mine.py, and replace every "coco". It is the example for image-text pairs. Drop
   its public ids unless your images are COCO's or Flickr's. For a knowledge graph, copy
   conceptnet.py, which leaves cleaning, the split and the tasks to pipeline/graph/. (Data that
   fits into tables needs no code at all: see --graph and --pairs.)
2. Write `locate(context)`. It returns the annotation files in `context.folder("mine")`, which is
   mine/ under --input, or raises a UserError that says what is missing. It must be quick, since it
   also runs before a job is sent to a cluster.
3. Write `plan(context, located)`. It reads the annotations, but no images, and returns a Plan: its
   shard tasks. `plan_pairs` makes one from a list of images with captions, of which you give
   `context.preview` a few to show the user. `plan_graph` makes one from a table of edges.
   The source itself applies --exclude, with `EvalImageFilter.reason` or `context.excluded.covers`.
4. If neither fits, write the function that each task runs on a worker (see img2dataset.py). It
   gets a TaskContext, where `locate` and `plan` get a PlanContext (pipeline/planning/tasks.py). It
   encodes the images and yields Records (schemas/records.py). Tasks are pickled, so define it at
   the top level. Give the plan's `context.expect` the numbers of records and images. In the task,
   add the ids of training images to `stats.trained_images`, so that evaluation leaves them out.
5. Account for every input row. Add it to `stats.read`, and then store it, call `stats.leave_out`
   (a valid row that is not selected) or call `stats.reject` (a faulty row). Make random choices
   with `stable_hash(settings.seed, ...)`, so that every runner writes the same bytes.
6. Add "mine" to `Source` below. Its own flags are fields of `Settings` in pipeline/config.py. List
   it in `SOURCES_OF_FLAG` in pipeline/build.py under each flag that it obeys, such as --exclude,
   and in the help of --input there. If --exclude can name its images by path, add it to
   `SOURCES_WITH_FILE_NAMES` in pipeline/planning/exclusions.py. Download addresses, if it has any,
   go into pipeline/download/remote_files.py.
7. Write a small example of its files in `write_world` (pipeline/synthetic/formats.py). That changes
   the synthetic build, so store its hashes again, as tests/e2e/test_pinned.py explains. Copy
   tests/pipeline/sources/test_coco.py, and add a row to the table in docs/data.md.
"""

from importlib import import_module
from types import ModuleType
from typing import Literal, get_args

from pipeline.config import GRAPH, PAIRS

Source = Literal["visualsem", "visual_genome", "conceptnet", "cc3m", "coco"]
SOURCES: tuple[Source, ...] = get_args(Source)


def source_module(source: str) -> ModuleType:
    """Imports the module that has a source's `locate` and `plan`."""
    name = f"own_{source}" if source in (GRAPH, PAIRS) else source
    return import_module(f"{__name__}.{name}")
