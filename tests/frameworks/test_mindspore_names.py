"""The stand-in names parameters as MindSpore does in the files that it saves."""

import copy
import random
from collections import OrderedDict
from types import SimpleNamespace

import mindspore
import pytest

from ckptfix.dataflow import ops
from ckptfix.dataflow.unknown import Undecided, Unknown
from ckptfix.errors import Refusal
from ckptfix.frameworks.mindspore import FRAMEWORK, NAMES

CLASSES = (
    "Cell",
    "SequentialCell",
    "CellList",
    "CellDict",
    "Dense",
    "BatchNorm1d",
    "PReLU",
    "ReLU",
)
REAL = SimpleNamespace(
    **{name: getattr(mindspore.nn, name) for name in CLASSES},
    Parameter=mindspore.Parameter,
    ParameterTuple=mindspore.ParameterTuple,
    ones=mindspore.ops.ones,
)
STAND_IN = SimpleNamespace(
    **{name: NAMES[f"mindspore.nn.{name}"] for name in CLASSES},
    Parameter=NAMES["mindspore.Parameter"],
    ParameterTuple=NAMES["mindspore.ParameterTuple"],
    ones=NAMES["mindspore.ops.ones"],
)


def keys(cell):
    return [(each.key, tuple(each.tensor.shape)) for each in FRAMEWORK.saved(cell)]


def keys_in_file(cell, folder):
    path = str(folder / "net.ckpt")
    mindspore.save_checkpoint(cell, path)
    return [(key, tuple(value.shape)) for key, value in mindspore.load_checkpoint(path).items()]


class Script:
    """Random statements that nest cells. Every weight has its own size, to tell it by."""

    def __init__(self, ms, seed):
        self.ms, self.random, self.size, self.leaves = ms, random.Random(seed), 0, []

    def choose(self, *options):
        return self.random.choice(options)

    def next_size(self):
        self.size += 1
        return self.size

    def parameter(self):
        size = self.next_size()
        return self.ms.Parameter(self.ms.ones((size,)), name=self.choose(None, f"named{size}"))

    def leaf(self):
        if self.leaves and self.random.random() < 0.15:
            return self.choose(*self.leaves)
        ms, size = self.ms, self.next_size()
        kinds = (lambda: ms.Dense(1, size), lambda: ms.BatchNorm1d(size), lambda: ms.PReLU(size))
        self.leaves.append(self.choose(*kinds, ms.ReLU)())
        return self.leaves[-1]

    def member(self, depth):
        return self.cell(depth - 1) if depth and self.random.random() < 0.3 else self.leaf()

    def container(self, depth):
        ms, prefix = self.ms, self.choose(True, True, False)
        members = [self.member(depth) for _ in range(self.choose(0, 1, 2, 3))]
        named = OrderedDict((f"k{at}", each) for at, each in enumerate(members))
        return self.choose(
            lambda: ms.SequentialCell(members),
            lambda: ms.SequentialCell(named),
            lambda: ms.SequentialCell(ms.SequentialCell(*members), self.leaf()),
            lambda: ms.CellList(members, auto_prefix=prefix),
            lambda: ms.CellList([ms.CellList(members), self.leaf()]),
            lambda: ms.CellDict(named, auto_prefix=prefix),
        )()

    def edit(self, child):
        ms, new = self.ms, self.leaf()
        if isinstance(child, ms.CellDict):
            child[self.choose("k0", "k9")] = new
        elif isinstance(child, ms.CellList | ms.SequentialCell):
            edits = [lambda: child.append(new)]
            if len(child):
                at = self.random.randrange(-len(child), len(child))
                edits += [
                    lambda: child.__setitem__(at, new),
                    lambda: child.__delitem__(at),
                    lambda: child[at:],
                ]
                if isinstance(child, ms.CellList):
                    edits += [lambda: child.insert(at, new), lambda: child.extend([new])]
            self.choose(*edits)()
        elif child is not new and not any(child is each for each in self.leaves):
            setattr(child, f"late{self.next_size()}", self.choose(new, self.parameter()))

    def cell(self, depth):
        ms, made = self.ms, []
        cell = ms.Cell(auto_prefix=self.choose(True, True, True, False))

        def attach(name, child):
            setattr(cell, name, child)
            made.append(child)

        statements = [
            lambda name: attach(name, self.member(depth)),
            lambda name: attach(name, self.container(depth)),
            lambda name: attach(name, self.container(depth)),
            lambda name: attach(name, self.choose(*made, self.leaf())),
            lambda name: attach(name, copy.deepcopy(self.leaf())),
            lambda name: setattr(cell, name, self.parameter()),
            lambda name: setattr(cell, name, [self.leaf(), self.parameter()]),
            lambda name: setattr(cell, name, ms.ParameterTuple([self.parameter() for _ in "ab"])),
            lambda name: cell.insert_child_to_cell(name, self.member(depth)),
            lambda name: cell.insert_param_to_cell(name, self.parameter()),
            lambda name: cell.register_buffer(name, ms.ones((2,))),
            *[lambda name: made and self.edit(self.choose(*made))] * 4,
        ]
        for at in range(self.random.randrange(1, 7)):
            self.choose(*statements)(f"a{at}")
        return cell


def names(cell):
    return [(path, each.name, tuple(each.shape)) for path, each in cell.parameters_and_names()]


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_random_nestings_get_the_same_names(first_seed, tmp_path):
    files = 0
    for seed in range(first_seed, first_seed + 100):
        try:
            real = Script(REAL, seed).cell(depth=2)
        except IndexError:  # MindSpore's own guess at a prefix can fail.
            continue
        ours = Script(STAND_IN, seed).cell(depth=2)

        assert names(ours) == names(real), seed
        if len({name for _, name, _ in names(real)}) < len(names(real)):
            with pytest.raises(Refusal):
                keys(ours)
        elif names(real):
            assert keys(ours) == keys_in_file(real, tmp_path), seed
            files += 1
    assert files > 40


def colliding(ms):
    class Net(ms.Cell):
        def __init__(self):
            super().__init__()
            self.left, self.right = ms.CellList(), ms.CellList()
            self.left.append(ms.Dense(2, 2))
            self.right.append(ms.Dense(2, 2))

        def construct(self, x):
            return self.right[0](self.left[0](x))

    return Net()


def test_colliding_names_are_refused():
    with pytest.raises(Refusal, match=r"'left.0.weight' and 'right.0.weight' .* '0.weight'"):
        keys(colliding(STAND_IN))


def test_the_remedy_for_colliding_names_gives_those_of_a_network_that_has_run(tmp_path):
    real, ours = colliding(REAL), colliding(STAND_IN)
    real(mindspore.ops.ones((1, 2)))
    ours.update_parameters_name()

    assert keys(ours) == keys_in_file(real, tmp_path)


def test_a_copy_has_its_own_weights_and_keeps_its_ties():
    cell = STAND_IN.Cell()
    cell.a, cell.b = STAND_IN.Dense(2, 2), STAND_IN.Dense(2, 2)
    cell.b.weight = cell.a.weight
    twin = copy.deepcopy(cell)

    assert keys(twin) == keys(cell)
    assert twin.b.weight is twin.a.weight is not cell.a.weight


def test_an_unknown_member_keeps_its_place():
    cell = STAND_IN.Cell()
    cell.body = STAND_IN.SequentialCell([Unknown("not followed"), STAND_IN.PReLU(3)])

    assert keys(cell) == [("body.1.w", (3,))]
    assert [name for name, _ in FRAMEWORK.children(cell.body)] == ["0", "1"]


def test_an_unknown_name_matters_only_at_the_root():
    inner, outer = STAND_IN.Cell(), STAND_IN.Cell()
    inner.scale = STAND_IN.Parameter(ops.full((2,)), name=Unknown("not followed"))
    with pytest.raises(Undecided):
        keys(inner)

    outer.inner = inner
    assert keys(outer) == [("inner.scale", (2,))]
