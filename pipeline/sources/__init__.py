"""One module a data set. Each has `plan(Planning)`, which reads annotations and yields tasks."""

from typing import Literal, get_args

Source = Literal["visualsem", "visual_genome", "conceptnet", "cc3m", "coco"]
SOURCES: tuple[Source, ...] = get_args(Source)
