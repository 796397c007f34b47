"""Ranges of settings. Every gin binding is checked against its parameter's annotation."""

from typing import Annotated

from pydantic import Field

Count = Annotated[int, Field(gt=0)]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0)]
Strength = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
