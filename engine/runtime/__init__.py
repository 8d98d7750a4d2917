"""Devices, buffers, workloads and their caches."""
