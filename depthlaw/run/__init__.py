"""Turns a request into a search, and trains what the search proposes."""
