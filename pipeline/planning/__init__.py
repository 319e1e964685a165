"""What a data source works with. To add a source, start with `tasks.py`."""
