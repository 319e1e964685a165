"""Link prediction on the held-out triplets of a build's graphs. For evaluation only."""

from trainer.tasks.links.task import LinkPrediction

TASK = LinkPrediction
