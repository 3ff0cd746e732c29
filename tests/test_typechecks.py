"""The run-time checks of annotations are in force."""

import pytest
import torch

from slant.errors import check_choice
from slant.run.products import linear
from slant.values.stats import Estimate


@pytest.mark.parametrize(
    "call",
    [
        lambda: check_choice(1, "a", ["a"]),
        lambda: Estimate(1, 0, 2, n="9"),
        lambda: linear(torch.ones(2, 3), torch.ones(4, 3), torch.ones(1)),  # torch would broadcast
    ],
    ids=["argument", "field", "axis"],
)
def test_a_call_that_breaks_an_annotation_fails(call):
    with pytest.raises(TypeError, match=r"violates type hint|Type-check error"):
        call()
