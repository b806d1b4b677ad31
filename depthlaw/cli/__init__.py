"""The command line: parse, call the library, show. Heavy imports stay inside the commands."""
