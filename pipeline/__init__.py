"""The data pipeline: a Beam job that turns data sets into WebDataset shards.

The commands are `download`, `synthetic`, `build`, `shards` and `demo`. A build flows through:

    sources/    reads one data set each, and divides it into shard tasks
    planning/   defines what a source is given and what it returns
    graph/      cleans and splits a knowledge graph, and samples its subgraphs
    captions/   makes hard negatives and hard positives of captions
    job/        runs the tasks on Beam
    output/     writes the shards, the index and the manifest
"""
