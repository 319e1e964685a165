"""The Beam job that turns data sets into shards, and the tools that inspect them."""
