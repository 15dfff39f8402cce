"""The networks that can stand for a log-density, each of which gives its own derivatives."""
