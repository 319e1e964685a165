"""One module a data set, each with two functions.

`locate(inputs)` quickly finds its annotation files, or says what is missing.
`plan(context, located)` reads them and yields tasks.
"""

from importlib import import_module
from types import ModuleType
from typing import Literal, get_args

Source = Literal["visualsem", "visual_genome", "conceptnet", "cc3m", "coco"]
SOURCES: tuple[Source, ...] = get_args(Source)
GRAPH = "graph"  # the user's own


def reader(source: str) -> ModuleType:
    return import_module(f"{__name__}.{'own_graph' if source == GRAPH else source}")
