"""Paths and point clouds."""
