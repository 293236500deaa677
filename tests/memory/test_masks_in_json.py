"""A value is masked however JSON has escaped it."""

import json

import pytest

from batonpass.memory.beliefs.masking import Mask


@pytest.mark.parametrize(
    "value", ["12 Rose Lane\nLeeds", 'The "Old" Mill, Leeds', "12 Zürich Weg\tLeeds", "Ünal Sok/Leeds"]
)
@pytest.mark.parametrize("times", [1, 2])
def test_an_escaped_value_is_masked_and_the_text_around_it_is_whole(value, times):
    text = {"note": "é\n", "address": f"At\n{value}\nnow", "after": "ü"}
    for _ in range(times):
        text = json.dumps(text)
    masked = Mask([value]).text(text)
    for _ in range(times):
        masked = json.loads(masked)
    assert masked == {"note": "é\n", "address": "At\n[withheld]\nnow", "after": "ü"}
