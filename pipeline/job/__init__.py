"""The Beam job. No other package imports Beam.

Read `transforms.py` first: it is the job's graph. `stages.py` holds the plain function behind each
transform, and `launch.py` runs the graph on one of the runners that `runners.py` configures.
"""
