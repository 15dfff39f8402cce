"""The solvers, each in a folder of its own. `table.py` lists them, and `choice.py` chooses among them."""
