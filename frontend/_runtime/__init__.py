"""From a typed graph to a run."""
