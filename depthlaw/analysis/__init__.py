"""What the results support. Pure functions: nothing here reads a file or prints. docs/method.md explains them."""
