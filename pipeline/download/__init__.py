"""Downloads the public data sets."""
