from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.provider import schema_faults

from redraft.models.schemas import simplified


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    # Fields may have the names of keywords.
    minimum: int = pydantic.Field(ge=0)
    pattern: str = pydantic.Field(min_length=2)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    tricks: list[Annotated[str, pydantic.Field(max_length=9)]] = pydantic.Field(max_length=3)


class Home(pydantic.BaseModel):
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]]
    rent: Annotated[float, pydantic.Field(gt=0)] | None = None


CATS = st.builds(Cat, minimum=st.integers(0), pattern=st.text("ab", min_size=2))
DOGS = st.builds(Dog, tricks=st.lists(st.text("ab", max_size=9), max_size=3))


@given(st.builds(Home, pets=st.lists(CATS | DOGS), rent=st.none() | st.floats(1, 9)))
def test_a_simplified_schema_suits_a_strict_provider_and_admits_every_valid_value(home):
    simple = simplified(Home.model_json_schema())
    assert list(schema_faults(simple)) == []
    jsonschema.Draft202012Validator(simple).validate(home.model_dump())


@pytest.mark.parametrize("kind", [dict, dict[str, int], list[dict[str, int]]])
def test_a_mapping_is_not_closed_into_an_empty_one(kind):
    assert simplified(pydantic.TypeAdapter(kind).json_schema()) is None
