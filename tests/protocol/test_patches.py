"""A patch rebuilds a checkpoint exactly, and its size follows the change alone."""

import json
from copy import deepcopy

import pytest
from hypothesis import given, strategies as st

from batonpass.protocol import patches
from batonpass.protocol.values import canonical

LEAVES = st.sampled_from([None, 0, 0.0, False, 1, 1.0, True, "a"])
KEYS = st.sampled_from(["active", "input", "a", "b"])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=5) | st.dictionaries(KEYS, inner), max_leaves=25)


@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES))
def test_a_patch_rebuilds_any_change_exactly(old, new):
    rebuilt = deepcopy(old)
    patches.apply(rebuilt, json.loads(json.dumps(patches.between(old, new))))
    assert canonical(rebuilt) == canonical(new)


def test_a_users_object_keeps_the_order_of_its_keys():
    old, new = ({"outputs": {"writer": {"value": value}}} for value in ({"a": 1, "b": 2}, {"b": 2, "a": 1}))
    patches.apply(old, patches.between(old, new))
    assert list(old["outputs"]["writer"]["value"]) == ["b", "a"]


@pytest.mark.parametrize("new", [[*range(5001)], [*range(1, 5001)], [*range(2500), None, *range(2501, 5000)]])
def test_a_patch_does_not_grow_with_a_list(new):
    old, new = ({"active": {"all#1": {"results": items}}} for items in ([*range(5000)], new))
    assert len(canonical(patches.between(old, new))) < 150
