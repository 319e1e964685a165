"""The tasks that `trainer.evaluate` scores and `trainer.finetune` trains on, one module each.

To add a task, copy entailment.py, which is the shortest complete example:

1. Save it as trainer/tasks/<name>.py. A task is found by its module's name, and the module's last
   line, `TASK = YourClass`, says which class it is.
2. Subclass `MatchingTask` (base.py), and set `name` and `default_split`.
3. Write `read`. It checks the split with `need_split`, and finds its files through `self.files`
   (files.py): images by name with `named_images`, or COCO's and Flickr's with `public_images`. It
   yields an `Example` for each good row, and calls `self.files.skip` for each bad one.
4. Write `matchings`. It turns `self.examples` into queries, one for each example, with their
   candidates and right answers (`Matching`, in trainer/inference/matching.py).
5. If accuracy is not the metric, override `metrics` with the functions of metrics.py.
6. In trainer/config/tasks.py, add the name to `TaskName`, and check in `check_use_with` which flags
   the task takes. A new flag goes into `TaskData`, and into `_resume_settings`
   in trainer/finetuning/setup.py if it changes what fine-tuning learns. A task with many labels
   also lists itself for --labels-per-step, there and in trainer/config/training.py.
7. Test the reader in tests/trainer/tasks/, and add a row to the table in docs/evaluation.md.

The rest is shared: checking the images, leaving out what a model was trained on, the confidence
intervals, --json, --report and fine-tuning.

A task that is not a choice among candidates read from files subclasses the bare interface,
`Task`, as links/ does. It cannot be fine-tuned on, so its name goes into `EvaluateConfig.name`.
"""
