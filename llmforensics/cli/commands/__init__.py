"""One module a command, found by its name. Each has a docstring, add_arguments(parser) and run(options)."""
