"""From loop nests to OpenCL C."""
