"""One module a benchmark. Each has a `Task`: a reader and its metrics."""
