"""Datasets: finding and reading them, splitting them, and bringing them to a grid."""
