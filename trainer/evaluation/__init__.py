"""Scores two models on one task, and says how far their difference can be trusted.

setup.py holds the flow that every task goes through. The tasks are in trainer/tasks/.
"""
