"""The flags of every command, as typed dataclasses. No torch here, so that --help is quick."""
