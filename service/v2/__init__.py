"""The Open Inference Protocol, under /v2. A model is a stored graph, by name or id, and has the one version 1."""
