"""The least-squares problems that the score method poses, for steady states and for windows of time."""
