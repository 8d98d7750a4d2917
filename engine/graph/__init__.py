"""The canonical graph, its id, and the formats that it is read from."""
