"""What every graph source shares: cleaning, the split, subgraphs and shard tasks."""
