"""From source text to a typed graph. It reads sources, and knows nothing of runs."""
