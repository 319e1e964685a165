"""The work behind the commands that use a trained model: embed and probe."""
