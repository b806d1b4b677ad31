"""The parts of reading a table of runs: its columns, their names and numbers, and which rows are seeds."""
