"""Reads Visual Genome as triplets and subgraphs of box crops, with optional hard negatives.

planning.py reads the annotations and selects the photos. crops.py runs on the workers, and turns
each photo into records.
"""

from pipeline.sources.visual_genome.planning import locate, plan

__all__ = ["locate", "plan"]
