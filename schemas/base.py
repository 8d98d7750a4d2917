"""What all models share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Size = Annotated[int, Field(ge=0, lt=2**63)]
Shapes = dict[str, Annotated[list[Size], Field(max_length=64)]]


class Sent(BaseModel):
    """Something that a client sends. Unknown fields are refused, and nothing is coerced."""

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Reply(BaseModel):
    """Something that the server sends. Later releases may add fields."""

    model_config = ConfigDict(use_attribute_docstrings=True)
