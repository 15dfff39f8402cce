"""General numerical tools: compilation, optimisers, mixtures and the time budget. They know no SDEs."""
