"""Kernels for the nodes with algorithms of their own. Importing this package registers them."""

from engine.codegen.algorithms import nested, scan, scatter, sort

__all__ = ["nested", "scan", "scatter", "sort"]
