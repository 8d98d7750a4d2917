"""Bytes to values and back. Tensor data passes through neither pydantic nor, when it is large, Python lists."""
