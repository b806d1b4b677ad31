"""The stack as a careful user of each framework would write it. Each has the `epoch` of an engine's trainer."""
