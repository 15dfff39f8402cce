"""Saving and loading results, and turning them into summaries, tables, pictures and web pages."""
