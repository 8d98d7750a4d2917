"""Skeletons for CPUs: a few large work-items, explicit vectors, no barriers."""
