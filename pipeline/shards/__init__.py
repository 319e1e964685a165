"""The commands that inspect a finished build: stats, show, verify and report."""
