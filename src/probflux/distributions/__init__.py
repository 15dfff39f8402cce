"""What solvers return, and what can be asked of it whichever solver made it."""
