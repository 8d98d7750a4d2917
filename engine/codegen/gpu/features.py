"""The names in `Target.features` that the GPU's skeletons look for. The runtime's probe adds those that work."""

WARP = 32
"""The threads that take part in one shuffle or one matrix instruction."""

SHUFFLES = "ptx_shfl"
"""`shfl.sync`."""
MATRICES = "ptx_mma"
"""`mma.sync`, `ldmatrix` and `cp.async`."""
WIDE_MATRICES = "ptx_wgmma"
"""`wgmma`."""
EMULATED = "emulated_ptx"
"""The matrix instructions are written as their portable twins, which run anywhere, slowly. Tests ask for this."""
