"""Reads and writes files: storage, archives, folders, tables and images."""
