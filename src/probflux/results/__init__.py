"""What a solve returns, and how it is saved and drawn."""
