"""Skeletons for GPUs: many small work-items that share local memory."""
