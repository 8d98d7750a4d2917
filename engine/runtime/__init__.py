"""Runs plans on OpenCL devices, and caches what was compiled."""

import os

# Read when pyopencl is imported. Its own cache unpickles files, and fails where the home folder is read-only.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
