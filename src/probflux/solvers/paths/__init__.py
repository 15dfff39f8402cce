"""The paths method: so many simulated paths that their own statistics are the answer."""
