import pickle
from pathlib import Path

import numpy as np
import pytest

from ckptfix import fix
from ckptfix.recipes import Permute, Take
from tests.rewriting.plans import cut, plan_for

RANDOM = np.random.default_rng(0)
STATE = {
    "fc_w": RANDOM.random((300, 100), np.float32),
    "fc_b": RANDOM.random(3).astype(np.float16),
    "fortran": np.asfortranarray(RANDOM.integers(0, 99, (4, 5, 6))),
    "big_endian": np.arange(4, dtype=">i4"),
}
RECIPES = {"w": Permute(Take("fc_w"), (1, 0)), "b": "fc_b", "rows": cut("fortran", 1, 3)}
PLAN = plan_for(STATE, RECIPES | {"same": "fc_w", "odd": "big_endian"}, "caffe2")


def assert_is_fixed(result):
    expected = {"w": STATE["fc_w"].T, "b": STATE["fc_b"], "rows": STATE["fortran"][1:3]}
    expected |= {"same": STATE["fc_w"], "odd": STATE["big_endian"]}
    assert list(result) == list(expected)
    for key, value in expected.items():
        np.testing.assert_array_equal(result[key], value, strict=key != "odd")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickled_arrays_are_fixed_under_blobs(protocol):
    rest = {"cfg": "x" * 70_000, "names": np.array(["a", None]), "lr": np.float32(0.5)}
    Path("old.pkl").write_bytes(pickle.dumps({"blobs": STATE} | rest, protocol))

    PLAN.apply("old.pkl", "new.pkl")

    result = pickle.loads(Path("new.pkl").read_bytes())
    assert_is_fixed(result.pop("blobs"))
    np.testing.assert_equal(result, rest)
    assert fix.read_stamp("new.pkl") == PLAN.identity()


def test_a_pickle_from_python_2_is_read():
    values = RANDOM.random(100, np.float32)
    Path("old.pkl").write_bytes(
        b"\x80\x02}U\x04fc_wcnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01\x8a\x01d\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff"
        b"\xffJ\xff\xff\xff\xffK\x00tb\x89T\x90\x01\x00\x00" + values.tobytes() + b"tbs."
    )
    plan = plan_for({"fc_w": values}, {"w": "fc_w", "head": cut("fc_w", 0, 9)}, "caffe2")

    plan.apply("old.pkl", "new.pkl")

    result = pickle.loads(Path("new.pkl").read_bytes(), encoding="latin1")
    np.testing.assert_equal(result, {"w": values, "head": values[:9]})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_is_fixed(save):
    save("old.npz", **STATE)

    PLAN.apply("old.npz", "new.npz")

    with np.load("new.npz") as result:
        assert_is_fixed(result)
    assert fix.read_stamp("new.npz") == PLAN.identity()
