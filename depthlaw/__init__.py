"""How deep should a convolution stack be for an n x n image?"""

__version__ = "0.1.0"
