"""The Beam job and its runners. No other package imports Beam."""
