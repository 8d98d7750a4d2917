"""The tensor IR: a tensor is a function from an index to a scalar expression, held as interned data."""
