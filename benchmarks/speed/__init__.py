"""Speed, beside the peers. docs/performance.md describes the work and holds the results."""
