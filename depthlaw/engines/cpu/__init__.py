"""This package holds the `cpu` engine and its C++ kernels."""
