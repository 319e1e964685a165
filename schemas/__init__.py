"""The stored format that joins the two halves of the project, and the code that reads it.

`pipeline` writes a *build*, which is a folder of WebDataset shards with a manifest and a few
Parquet tables. `trainer` reads it. Neither imports the other, and this package imports neither.

The format, in the order in which to read it (docs/shards.md describes it for users):

    records       what a shard holds (triplets, subgraphs, regions), and its bytes in a tar
    manifest      manifest.json, and the columns of the tables beside it
    shard_reader  random access to the records of a finished build
    relations     the relation phrases of the public data sets
    splits        the names of the three splits
    image_ids     ids by which one image is recognised in several data sets
    seen_data     the images and facts that a model was trained on, for evaluation to leave out
    texts         when two texts are the same to the model
    versioned     JSON files that state their format version

The rest are utilities that both halves use:

    errors        `UserError`, and how a command reports it
    io/           storage, archives, input folders, tables and images
    runtime/      flags, console output, threads, hashing and HTML pages
"""
