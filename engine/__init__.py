"""Graph in, arrays out: the compiler and its OpenCL runtime."""
