"""Pre-training on knowledge graphs and image-text pairs. docs/method.md explains the method.

The model embeds a triplet (head, relation, tail), of which any element may be absent ("-"). Y is
the embedding of the whole, and R is the hidden state at the relation. The loss is a sum of four:

- E2E (entity to entity) contrasts Y(h,r,-) with Y(-,-,t).
- E2R (entity to relation) classifies the relation from R(h,-,t).
- G2E (graph to entity) contrasts the messages from a node's subgraph with the node's own Y.
- KD (knowledge distillation) keeps the embeddings near those of the CLIP that the run started from.

`setup.pretrain` starts the loop of `trainer.engine`, and a step's data then passes through:

    stream      picks the step's records from the shards
    samples     draws an image or a text for each of their entities
    collate     turns the samples into the model's queries, and into labels
    objective   runs the model on them (`forward`), and adds up the losses (`losses`)
    losses      has each loss as a plain function of tensors

`held_out` scores the dev triplets during a run. The losses on whole captions, which `setup` can add
to these or run alone, are in `trainer.captions`.

To add a loss called `foo`:

1. Write it as a function in `losses`, as a mean over the global batch.
2. Add `"foo": losses.foo(...)` to the terms in `objective.Pretraining.losses`.
3. Add `foo_weight: float = 0.0` as the last field of `trainer.config.training.LossWeights`.

That gives it a flag, a field in the logs and a place in the progress bar. If it needs other
embeddings or labels, add an entry to `queries` or `labels` in `collate.collate`, and it arrives in
`features` under that name. A query gives Y, unless its name is among the `r_names` that `collate`
passes to `pack_queries`. New trainable layers belong in the model, and run in `forward`. Earlier
checkpoints lack their weights, so `checkpoints._read_upgraded` must supply them.

Test the loss against a plain version in tests/trainer/pretraining/test_losses.py, and describe it
in docs/method.md.
"""
