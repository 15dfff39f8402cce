"""The generator of the process, its terms, domain and start, and what can be learnt without simulating."""
