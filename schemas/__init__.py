"""The wire format as pydantic models. They check requests' envelopes and make the OpenAPI document."""
