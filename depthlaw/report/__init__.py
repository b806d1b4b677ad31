"""Shows results: in the terminal, as figures, as a page and as data."""
