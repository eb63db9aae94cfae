"""The message of the peers, with the same rule as `echo.proto`."""

from pydantic import BaseModel, Field


class Echo(BaseModel):
    number: int
    text: str = Field(min_length=1)
