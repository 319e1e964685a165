"""Utilities that every command uses: flags, messages, threads, hashes and HTML pages."""
