"""Reads a user's own graph: tables of facts, and optionally of entities and of relations.

`files` finds the tables, `tables` reads their rows, `names` turns the names in the facts into
entities and relation phrases, `images` finds the entities' images, and `planning` joins the steps.
"""

from pipeline.sources.own_graph.files import locate
from pipeline.sources.own_graph.planning import plan

__all__ = ["locate", "plan"]
