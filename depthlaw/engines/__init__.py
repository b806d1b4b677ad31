"""The engines that train a stack: `dense`, `cpu` and `cuda`."""
