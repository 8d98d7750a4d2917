"""From a canonical graph to a tensor program."""
