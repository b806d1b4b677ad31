"""This package describes what is trained: layers, the families of networks, initial weights and learning rates."""
