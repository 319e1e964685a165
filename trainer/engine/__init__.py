"""The training loop that pre-training and fine-tuning share, and its parts.

To follow one training step, read these in order:

1. `trainer/train.py` parses the flags and calls `pretraining.setup.pretrain`. That opens the output
   folder as a `run.Run`, loads the model, and hands an `objective.TrainSpec` to `loop.train`.
2. `loader.load_batches` calls `TrainSpec.make_batch` in worker processes, and yields the
   micro-batches of each step on the device.
3. `step.TrainStep.backward` runs `Objective.forward` on each micro-batch, gathers the features of
   all ranks, computes `Objective.losses` on the global batch, and backpropagates (GradCache).
4. `step.TrainStep.__call__` clips the gradients and steps the AdamW of `optimizer`.
5. `loop.train` passes the metrics to `metrics_logger`, and evaluates and saves when each is due.
   `run.Run.save` writes the checkpoint, and prunes the older ones.

The other modules serve those: `ranks` (torchrun and collectives), `device` (device and precision),
`transfer` (a batch as one buffer), `memory` (out-of-memory handling), `sampler` and `record_stream`
(the order of the data) and `messages` (notes on the data that several commands print).

The engine knows no loss by name. To add one, see the docstring of `trainer.pretraining`.
"""
