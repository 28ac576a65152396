"""A checkpoint is data: however it is made or damaged, it has no effect and gets one message."""

import contextlib
import json
import os
import pickle
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ckptfix import fix
from ckptfix.errors import BadInput, CkptfixError
from ckptfix.formats.detection import Sources
from ckptfix.formats.pickling import pickled
from ckptfix.formats.pieces import buffers
from ckptfix.formats.unpickling import unpickle
from tests.rewriting.plans import cut, plan_for, renaming

STATE = {"a": torch.arange(80.0).reshape(4, 20), "b": torch.ones(2)}
PLAN = plan_for(STATE, {"c": cut("a", 1, 3), "d": "b"})
KINDS = ["zip.pt", "legacy.pt", "a.safetensors", "a.ckpt", "a.pdparams", "a.pkl", "a.npz"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    torch.save(OrderedDict(STATE), folder / "zip.pt")
    torch.save(OrderedDict(STATE), folder / "legacy.pt", _use_new_zipfile_serialization=False)
    same = plan_for(STATE, {key: key for key in STATE}, "mindspore")
    for kind in KINDS[2:]:
        same.apply(folder / "zip.pt", folder / kind)
    return {kind: (folder / kind).read_bytes() for kind in KINDS}


class Effect:
    def __reduce__(self):
        return os.mkdir, ("effect",)


def test_a_pickled_call_is_carried_through_and_never_made():
    torch.save({"model": STATE, "config": Effect()}, "old.pt")

    fix.survey("old.pt")
    PLAN.apply("old.pt", "new.pt")

    assert not os.path.exists("effect")
    assert b"mkdir" in Path("new.pt").read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_bad_input(samples, kind):
    for size in (len(samples[kind]) // 2, len(samples[kind]) - 45):
        Path(kind).write_bytes(samples[kind][:size])

        with pytest.raises(BadInput, match=f"{kind}: the checkpoint is damaged or truncated"):
            PLAN.apply(kind, f"new-{kind}")
        assert os.listdir() == [kind]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=3))
def test_scrambled_bytes_raise_nothing_but_our_own_errors(samples, kind, edits):
    data = bytearray(samples[kind])
    for place, value in edits:
        data[int(place * len(data))] = value
    Path(kind).write_bytes(data)

    with contextlib.suppress(CkptfixError) if edits else contextlib.nullcontext():
        fix.survey(kind)
        assert PLAN.apply(kind, f"new-{kind}", force=True).tensors == 2


def safetensors(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(shape, start, stop):
    return {"dtype": "U8", "shape": shape, "data_offsets": [start, stop]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"\nimport torch\n", "not a checkpoint in a known format"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ((1 << 39).to_bytes(8, "little") + b"{}", "header claims to be"),
        (safetensors({"a": entry([1 << 60], 0, 1)}, b"x"), "has 1 bytes"),
        (safetensors({"a": entry([-1], 0, 1)}, b"x"), "impossible shape"),
        (safetensors({"a": entry([1], 0, 1), "b": entry([1], 0, 1)}, b"x"), "overlap"),
        (safetensors(b'{"a":1,"a":2}'), "lists a key twice"),
        (safetensors(b'{"a":' + b"[" * 100_000), "scrambled"),
        (b"\x80\x04\x8e" + (1 << 62).to_bytes(8, "little"), "ends before the data"),
        (b"\x80\x02\x80\x09}.", "claims protocol 9"),
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "holds no tensors"),
        (b"\x80\x02})" + b"\x85" * 100_000 + b"Ns.", "more than 100 parts"),
        (b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b".", "nested more than 100 levels"),
        (b"\x80\x02N" + b"q\x00h\x00\x86" * 90 + b".", "holds no tensors"),
        (b"\n\xff\xff\xff\xff\xff\x7f\n\x01a\x12\x00", "ends before the data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_absurd_content_gets_a_quick_and_clear_answer(content, message):
    Path("old.bin").write_bytes(content)

    with pytest.raises(CkptfixError, match=message):
        PLAN.apply("old.bin", "new.bin")


def test_a_view_cannot_blow_a_few_bytes_up_into_a_huge_tensor():
    state = {"a": torch.ones(1).expand(1 << 20, 1 << 20)}
    torch.save(state, "old.pt")

    with pytest.raises(CkptfixError, match="room"):
        renaming(state).apply("old.pt", "new.safetensors")


def test_a_pipe_is_not_waited_for():
    os.mkfifo("pipe")

    with pytest.raises(BadInput, match="not a regular file"):
        fix.describe("pipe")


leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
leaves |= st.binary() | st.complex_numbers(allow_nan=False) | st.frozensets(st.integers())


def containers(inner):
    dicts = st.dictionaries(leaves | st.tuples(leaves), inner)
    return st.lists(inner) | st.tuples(inner, inner) | dicts | dicts.map(OrderedDict)


@given(st.recursive(leaves, containers), st.integers(2, 5))
def test_whatever_is_pickled_comes_through_with_its_sharing_and_cycles(value, protocol):
    cycle = [value, value]
    cycle.append(cycle)
    Path("value.pkl").write_bytes(pickle.dumps(cycle, protocol))

    with Sources() as sources:
        root = unpickle(sources.open(Path("value.pkl"))).root
        result = pickle.loads(b"".join(buffers(pickled(root, protocol))))

    assert result[:2] == [value, value]
    assert result[2] is result
    assert result[0] is result[1] or not isinstance(value, list | dict)
