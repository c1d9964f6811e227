"""Huge messages are encoded in steps, which must change nothing. Here the steps are tiny, so many end in a value."""

import json
from unittest import mock

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolscore.protocol import huge_json

TEXTS = st.text('a"\\\n\u00e9\u20ac\U0001f600', max_size=30)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(TEXTS, inner, max_size=5),
    max_leaves=15,
)


@pytest.fixture(scope="module", autouse=True)
def tiny_steps():
    with mock.patch.multiple(huge_json, STEP_BYTES=5, STEP_ITEMS=3):
        yield


@given(VALUES)
def test_encoding_in_steps_gives_the_same_bytes(value):
    whole = {"decoded": value, "raw": msgspec.Raw(json.dumps(value).encode()), 7: None}
    assert huge_json.encode_in_steps(whole) == msgspec.json.encode(whole)
