"""Fine-tuning on a downstream task, with the training loop of `trainer.engine`.

Every task is a `Matching`: queries that choose among candidates. `setup` reads the task and starts
the loop, `batches` picks each step's queries and candidates, and `objective` holds the losses.
"""
