"""Kernels for the nodes with algorithms of their own. Importing this package registers them."""

from engine.codegen.algorithms import ragged, recurrence, scan, scatter, sort

__all__ = ["ragged", "recurrence", "scan", "scatter", "sort"]
