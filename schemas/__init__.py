"""What the pipeline and the trainer share: the stored formats and the code that reads them."""
