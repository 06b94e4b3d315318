"""`field_match` aligns the items of lists, and counts their order only where the type or the user asks."""

import json
from decimal import Decimal
from typing import Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft import InputError, Task
from redraft.metrics.fields import ALL_RIGHT, field_match

ITEMS = [{"name": f"part {n}", "price": n + 0.5} for n in range(10)]
INVOICE = {"vendor": "Acme", "number": "007", "total": 50, "items": ITEMS}


def score(label, output, **options):
    return field_match({"gold": label}, json.dumps(output), label="gold", **options)


@pytest.mark.parametrize(
    ("items", "value"),
    [
        (ITEMS[::-1], 1),
        ([{"name": "part 0", "price": 9}, *ITEMS[1:]], 0.95),
        ([{"name": "other", "price": 99}, *ITEMS[1:]], 0.9),
        (ITEMS[1:], 18 / 19),
        (ITEMS * 2, 2 / 3),
        ([], 0),
        (None, 0),
    ],
)
def test_items_are_aligned_and_each_is_scored(items, value):
    result = score(INVOICE, INVOICE | {"items": items})
    assert result.value == pytest.approx((3 + value) / 4)
    assert (result.parts["items"], result.parts[ALL_RIGHT]) == (pytest.approx(value), value == 1)


def test_the_feedback_names_the_fields_and_not_their_values():
    result = score(INVOICE, INVOICE | {"number": "7", "items": ITEMS[1:]})
    assert result.feedback == (
        "Wrong: number, items, items.name, items.price. items has too few items. Read the input again."
    )


@pytest.mark.parametrize(
    ("label", "reply", "value"),
    [
        (["billing", "login"], "billing", 2 / 3),
        (["billing", "login"], "Login, billing.", 1),
        (["billing", "login"], "- login\n- billing", 1),
        ('["billing", "login"]', '["login", "billing", "spam", "other"]', 2 / 3),
        ([], "[]", 1),
        ([], "billing", 0),
        (["billing"], "[]", 0),
    ],
)
def test_a_list_of_tags_is_a_set_scored_by_f1(label, reply, value):
    assert field_match({"gold": label}, reply, label="gold").value == pytest.approx(value)


@pytest.mark.parametrize(
    ("label", "output", "value"),
    [
        ({"a": 1, "b": None}, {"a": 1}, 1),
        ({"a": {"b": None, "c": 1}}, {"a": {"c": 1.0}}, 1),
        ({"a": []}, {}, 1),
        ({"a": None}, {"a": "None"}, 0),
        ({"a": None}, {"a": 0}, 0),
        ({"a": False}, {}, 0),
        ({"a": True}, {"a": 1}, 0),
        ({"a": {"b": None, "c": 1}}, {"a": "text"}, 0),
        ({}, {}, 1),
        ({}, {"a": 1}, 0),
    ],
)
def test_a_field_that_is_left_out_is_null(label, output, value):
    assert score(label, output).value == value


def test_order_counts_where_it_is_asked_for_and_one_missing_step_costs_one():
    label = {"steps": list("abcd"), "tags": list("xy")}
    assert score(label, {"steps": list("dcba"), "tags": list("yx")}, ordered=["steps"]).parts["steps"] == 1 / 4
    assert score(label, {"steps": list("bcd"), "tags": list("yx")}, ordered=["steps"]).value == (6 / 7 + 1) / 2
    assert score(list("ab"), list("ba"), ordered=True).value == 1 / 2


def test_a_field_takes_a_tolerance_and_a_weight(tmp_path):
    options = "tolerance = {total = 0.1, items.price = 0.01}\nweights = {vendor = 0, number = 2}"
    text = (
        f'name = "t"\nbrief = "Extract."\ninputs = ["text"]\nlabel = "gold"\n[metric]\nuse = "field_match"\n{options}'
    )
    (tmp_path / "task.toml").write_text(text)
    metric = Task.load(tmp_path).metric
    near = {"vendor": "?", "total": 50.1, "items": [item | {"price": item["price"] + 0.004} for item in ITEMS]}
    outputs = [INVOICE | near, INVOICE | {"total": 50.11}, INVOICE | {"number": "8"}]
    assert [metric({"gold": INVOICE}, json.dumps(output)).value for output in outputs] == [1, 3 / 4, 2 / 4]


def test_invented_fields_can_be_penalized():
    assert score({"a": 1}, {"a": 1, "b": 2, "c": None}, penalize_extra=True).value == 1 / 2


LEAVES = st.none() | st.booleans() | st.integers() | st.text(max_size=3)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner))


@given(VALUES, VALUES)
def test_any_value_matches_itself_and_any_other_gets_a_score(one, other):
    assert score({"x": one}, {"x": one}).passed
    assert 0 <= score({"x": one}, {"x": other}).value <= 1


class Line(pydantic.BaseModel):
    unit_price: Decimal = pydantic.Field(alias="unitPrice")
    note: str | None = None


class Shipment(pydantic.BaseModel):
    flags: list[Literal["cold", "fragile"]]
    tags: set[str]
    position: tuple[int, int]
    lines: list[Line]


SHIPMENT = {"flags": ["cold", "fragile"], "tags": ["a", "b"], "position": [1, 2], "lines": [{"unitPrice": "2.50"}]}


def typed_score(output_type, label, output, **options):
    task = Task("t", "Extract.", ["text"], label="gold", output=output_type, metric={"use": "field_match", **options})
    return task.metric({"text": "?", "gold": label}, json.dumps(output))


@pytest.mark.parametrize(
    "label", [SHIPMENT, json.dumps(SHIPMENT), Shipment(**SHIPMENT), Shipment(**SHIPMENT).model_dump()]
)
def test_only_a_tuple_has_an_order_in_a_model(label):
    same = {"flags": ["fragile", "cold"], "tags": ["b", "a", "a"], "lines": [{"unitPrice": 2.5, "note": None}]}
    assert typed_score(Shipment, label, SHIPMENT | same).value == 1
    assert typed_score(Shipment, label, SHIPMENT | {"position": [2, 1]}).parts["position"] == 0


def test_only_prefix_items_have_an_order_in_a_schema():
    pair = {"type": "array", "prefixItems": [{"type": "integer"}] * 2}
    assert typed_score({"type": "array", "items": pair}, [[1, 2], [3, 4]], [[3, 4], [2, 1]]).value == 1 / 2


def test_an_option_must_name_a_field_of_the_type():
    assert typed_score(Shipment, SHIPMENT, SHIPMENT, tolerance={"lines.unitPrice": 1}).passed
    with pytest.raises(InputError, match=r"weights names 'lines\.price', which is no field"):
        typed_score(Shipment, SHIPMENT, SHIPMENT, weights={"lines.price": 2})
