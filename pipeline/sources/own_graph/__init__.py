"""A user's own graph: tables of triplets, and optionally of entities and of relations."""

from pipeline.sources.own_graph.files import locate
from pipeline.sources.own_graph.planning import plan

__all__ = ["locate", "plan"]
