"""The steps that turn a table of edges into shard tasks, shared by every graph source.

A source calls `cleaning.clean_edges`, then `splits.with_split`, then `tasks.plan_graph`.
pipeline/sources/conceptnet.py is the shortest example.
"""
