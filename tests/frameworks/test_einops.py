"""Patterns move each element where einops moves it."""

import pytest

from ckptfix.dataflow import ops
from tests.frameworks.twins import assert_same_elements, assert_same_shapes, stand_in


@pytest.mark.parametrize(
    "call",
    [
        "rearrange(x, 'b n (three h d) -> three b h n d', three=3, h=2)",
        "rearrange(x, 'b n (h d three) -> three (b h) n d', three=3, h=2)",
        "rearrange(x, 'b (h w) (p c) -> b c (h p) w', h=2, p=3)",
        "rearrange(x, '... (d r) -> r ... d', r=2)",
        "rearrange(x, 'b ... -> (...) 1 b ()')",
        "rearrange(x[None], '1 b n d -> b n d')",
        "repeat(x, 'b n d -> b (n g) 2 (r d)', g=3, r=2)",
        "layers.torch.Rearrange('b n (p d) -> b (p n) d', p=2)(x)",
    ],
)
def test_elements_are_followed_through_a_pattern(call):
    assert_same_elements(f"einops.{call}", (2, 4, 12))


@pytest.mark.parametrize(
    "call",
    [
        "reduce(x, 'b (n 2) d -> d n ()', 'max')",
        "layers.torch.Reduce('b n d -> b d', 'mean')(x)",
        "rearrange([x, x, x], 'k b n d -> b (k n) d')",
        "einsum(x, r(5, 12), '... row width, out width -> ... out row')",
        "pack([x, r(2, 12), r(2, 3, 5, 12)], 'b * d')",
        "unpack(x, [(), (1, 3)], 'b * d')",
        "unpack(x, [(-1,), (1,)], 'b * d')",
        "parse_shape(x, 'b ... d')",
    ],
)
def test_a_result_has_the_real_shape(call):
    assert_same_shapes(f"x = r(2, 4, 12)\neinops.{call}")


def test_patches_of_an_image_of_unknown_size_have_a_known_width():
    pattern = "b c (h p) (w q) -> b (h w) (p q c)"
    source = f"einops.rearrange(nn.Conv2d(3, 5, 1)(x), '{pattern}', p=2, q=2)"

    assert stand_in(source, x=ops.model_input("x", 0, 4)).shape[-1] == 20
