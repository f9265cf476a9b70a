"""Algorithm 1, its two recipes, the search for a small network, and training on closed-loop cost."""
