"""Searches. Each looks at the trials so far and proposes the next, and none trains or writes anything."""
