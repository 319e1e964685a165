"""What a source needs to plan its shards: its input files, exclusions and the task type."""
