"""What all models share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_WHOLE = BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)
"""JSON has one kind of number, so 3.0 is the integer 3."""

Integer = Annotated[int, _WHOLE]
Size = Annotated[int, Field(ge=0, lt=2**63), _WHOLE]
Shapes = dict[str, Annotated[list[Size], Field(max_length=64)]]


class Sent(BaseModel):
    """Something that a client sends. Unknown fields are refused, and nothing is coerced."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Reply(BaseModel):
    """Something that the server sends. Later releases may add fields."""

    model_config = ConfigDict(use_attribute_docstrings=True)
