"""Visual Genome: triplets and subgraphs of box crops, and optionally hard negatives."""

from pipeline.sources.visual_genome.planning import locate, plan

__all__ = ["locate", "plan"]
