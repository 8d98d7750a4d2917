"""From a tensor program to loop nests: what is folded, what is stored, in which layout and where."""
