"""numpy gives constructors the numbers that it really gives them."""

import pytest

from ckptfix.dataflow.unknown import Unknown
from tests.frameworks.twins import assert_same_shapes, real, stand_in

NUMBERS = """
np.prod((2, 3, 4)); np.sum([1, 2]); np.max(np.array([1, 5])); np.mean([1, 2]); np.sqrt(2)
np.log2(8); np.log10(100); np.ceil(2.5); np.round(2.5); np.round(1.26, 1); np.power(2, 3)
np.clip(7, 1, 5); np.maximum(2, 3); np.int64(2.7); np.argmax([1, 3, 2]); np.log1p(1); np.tanh(1)
np.min((np.atleast_1d(3) - 1) / 2); np.any(np.array([2, 3]) % 2 == 1); len(np.unique([2, 2, 1]))
"""
VECTORS = """
np.linspace(0, 1, 4); np.linspace(0, 1, 4, endpoint=False); np.linspace(0, 5, 3, dtype=int)
np.cumsum([1, 2, 3]); np.arange(1, 7, 2)[::-1]; np.array([1.5, 2.5]).astype(np.int32)
np.round(np.divide(24 * np.power(2.5, np.arange(3)), 8)) * 8; np.repeat([1, 2], [2, 1])
np.unique([3, 1, 3], return_counts=True)[1]; np.concatenate([[1], np.ones(2)]); np.diff([1, 4, 9])
np.array_split(np.arange(5), 2)[1]; np.append([1, 2], 3); np.sort([2, 1]); np.broadcast_to(2, (3,))
np.where(np.arange(3) > 0, 1, 5); np.split(np.arange(5), np.cumsum([1, 2]))[1]
"""
ARRAYS = """
np.zeros((2, 3), np.float32); np.random.rand(2, 3); np.random.normal(0, 1, (4,)); np.eye(3)
np.stack(np.meshgrid(np.arange(2), np.arange(3)), axis=0); np.ones((2, 3, 4)).transpose(2, 0, 1)
np.expand_dims(np.ones(3), axis=0); np.pad(np.ones((2, 3)), ((0, 1), (2, 2)))
np.einsum('m,d->md', np.ones(2), np.ones(3)); np.ones((2, 3)).repeat(2, axis=0)
torch.from_numpy(np.sum(np.ones((2, 3)), axis=1, keepdims=True)).float()
"""


def rows(table):
    return table.strip().replace("\n", "; ").split("; ")


@pytest.mark.parametrize("expression", rows(NUMBERS))
def test_scalars_are_plain_numbers(expression):
    ours = stand_in(expression)

    assert isinstance(ours, int | float)
    assert ours == pytest.approx(real(expression))


@pytest.mark.parametrize("expression", rows(VECTORS))
def test_vectors_have_their_real_values(expression):
    assert stand_in(expression).tolist() == pytest.approx(real(expression).tolist())


@pytest.mark.parametrize("expression", rows(ARRAYS))
def test_arrays_have_their_real_shapes(expression):
    assert_same_shapes(expression)


@pytest.mark.parametrize("expression", ["np.random.rand()", "np.sqrt(u)", "np.prod([2, u])"])
def test_what_the_source_does_not_settle_is_unknown(expression):
    assert isinstance(stand_in(expression, u=Unknown("not given")), Unknown)
