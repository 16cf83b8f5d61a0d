"""The built-in kernels. Each is also an example to copy."""
