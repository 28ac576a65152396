"""Whatever way a constructor is written, the keys are those that torch gives."""

import re
import sys
import types

import pytest

from tests.analysis.scripts import HEADER, constructor, shapes

IDIOMS = {
    "loops with break, continue and else": constructor(
        "for i in range(9):\n"
        "    if i % 2: continue\n"
        "    if i > 5: break\n"
        "    self.add_module(f'l{i:02d}', nn.Linear(i + 1, 2))\n"
        "else:\n"
        "    self.never = nn.Linear(1, 1)",
        "n = 12\nwhile n > 2:\n    n //= 2\n    setattr(self, 'w%d' % n, nn.Linear(n, n))",
    ),
    "comprehensions, unpacking and the walrus": constructor(
        "first, *rest = (3, 4, 5)",
        "self.a = nn.ModuleList(nn.Linear(a, b) for a in rest for b in range(1, a) if b % 2)",
        "self.b = nn.ModuleDict({str(n): nn.Linear(m := n * first, m) for n in {1}})",
    ),
    "closures and defaults": constructor(
        "self.a = nn.Sequential(*[make() for make in makers])",
        "self.b = nn.Linear(count(), count())",
        above="""
        makers = [lambda n=n: nn.Linear(n, n) for n in (2, 3)]
        def counter():
            n = 0
            def step():
                nonlocal n
                n += 2
                return n
            return step
        count = counter()
        """,
    ),
    "context managers that set what constructors read": constructor(
        "with widened(2) as was, Widened(3) as more:\n    self.a = layer(was + more)",
        "with self.narrowed(), torch.no_grad():\n    self.b = layer(1)",
        "try:\n    with widened(5): raise KeyError\nexcept KeyError:\n    self.c = layer(1)",
        "self.d = returning()",
        above="""
        from contextlib import contextmanager
        WIDTH = 2
        def layer(n):
            return nn.Linear(WIDTH, n)
        @contextmanager
        def widened(factor):
            global WIDTH
            was, WIDTH = WIDTH, WIDTH * factor
            try:
                yield was
            finally:
                WIDTH = was
        class Widened:
            def __init__(self, more):
                self.more = more
            def __enter__(self):
                global WIDTH
                WIDTH += self.more
                return self.more
            def __exit__(self, *error):
                global WIDTH
                WIDTH -= self.more
        def returning():
            with widened(7):
                return layer(WIDTH)
        """,
    )
    + """
    @contextmanager
    def narrowed(self):
        with Widened(-1):
            yield
""",
    "a context manager as a decorator": constructor(
        "self.a, self.b = bare(), layer()",
        above="""
        import contextlib
        OPTIONS = {}
        @contextlib.contextmanager
        def using(**options):
            OPTIONS.update(options)
            yield
            OPTIONS.clear()
        def layer():
            return nn.Linear(2, 3, **OPTIONS)
        @using(bias=False)
        def bare():
            return layer()
        """,
    ),
    "cached functions, whose callers share a result": constructor(
        "config()['width'] = 5",
        "self.a, self.b, self.c = layer(2), layer(2), layer(config()['width'])",
        above="""
        import functools
        @functools.cache
        def config():
            return {"width": 3}
        @functools.lru_cache(maxsize=None)
        def layer(width):
            return nn.Linear(width, 2)
        """,
    ),
    "statements at the top that change a table": constructor(
        "self.a = nn.Linear(WIDTH, EARLY)",
        "self.b = nn.Linear(sum(SIZES.values()), len(config['names']) + config['more'])",
        above="""
        WIDTH, SIZES = 2, {"gone": 50}
        def add(name, size):
            SIZES[name] = size
        def widen(factor):
            global WIDTH
            WIDTH *= factor
        def width():
            return WIDTH
        add("a", 3)
        widen(2)
        EARLY = width()
        add("a", 4)
        widen(3)
        del SIZES["gone"]
        _config = {"names": ["a"], "more": 1}
        config = _config
        _config["names"].append("b")
        _config["more"] += 4
        """,
    ),
    "classes that their base registers": constructor(
        "self.a = KINDS.get('Wide', nn.Identity)(2)",
        above="""
        KINDS = {}
        class Kind(nn.Module):
            def __init_subclass__(cls):
                KINDS[cls.__name__] = cls
        class Wide(Kind):
            def __init__(self, width):
                super().__init__()
                self.fc = nn.Linear(width, 9)
        """,
    ),
    "context managers that cannot be followed": constructor(
        "with patched(self):\n    self.a = nn.Linear(2, 3)",
        "with either():\n    self.b = nn.Linear(2, 3)",
        above="""
        import contextlib, random, sys
        @contextlib.contextmanager
        def patched(module):
            sys.getrefcount(module)
            kept, nn.Linear.extra_repr = nn.Linear.extra_repr, None
            yield
            nn.Linear.extra_repr = kept
        @contextlib.contextmanager
        def either():
            if random.random() < 0.5:
                yield 1
            else:
                yield 2
        """,
    ),
    "a variable that the script puts in its environment": constructor(
        "os.environ['WIDTH_OF_NET'] = '5'",
        "self.a = nn.Linear(int(os.getenv('WIDTH_OF_NET', 2)), int(os.getenv('NOT_SET', 3)))",
        "del os.environ['WIDTH_OF_NET']",
        above="import os",
    ),
    "generators and itertools": constructor(
        "self.a = nn.Sequential(*layers(2, 3, 4))",
        above="""
        import itertools as it
        def layers(*widths):
            for a, b in it.pairwise(widths):
                yield nn.Linear(a, b)
                yield from it.repeat(nn.ReLU(), 2)
        """,
    ),
    "a generator that yields nothing": constructor(
        "self.a = nn.Sequential(nn.Linear(2, 2), *norms(0))",
        above="""
        def norms(count):
            for _ in range(count):
                yield nn.LayerNorm(2)
        """,
    ),
    "a name that is bound twice at the top": constructor(
        "self.a = nn.Linear(FIRST, WIDTH)",
        above="WIDTH = 2\nFIRST = WIDTH + 1\nWIDTH = 5\nWIDTH *= 2",
    ),
    "a registry filled by a decorator": constructor(
        "self.a = BLOCKS['wide'](2)",
        above="""
        BLOCKS = {}
        def register(name):
            def add(cls):
                BLOCKS[name] = cls
                return cls
            return add
        @register("wide")
        class Wide(nn.Linear):
            def __init__(self, n):
                super().__init__(n, 4 * n)
        """,
    ),
    "a registry entry that is replaced": constructor(
        "self.a = KINDS.get('x', nn.Identity)(2, 3)",
        above="""
        KINDS = {}
        def register(name):
            return lambda cls: KINDS.setdefault(name, cls)
        @register("x")
        class Mine(nn.Linear):
            pass
        """,
    ),
    "dataclasses, enums and named tuples": constructor(
        "config = replace(Config(Size(2)), kind=Kind('wide'))",
        "self.a = nn.Linear(config.size.rows, config.hidden, bias=config.kind is Kind.NARROW)",
        above="""
        from dataclasses import dataclass, field, replace
        from enum import Enum
        from typing import ClassVar, NamedTuple
        class Kind(str, Enum):
            NARROW = "narrow"
            WIDE = "wide"
        class Size(NamedTuple):
            rows: int
            columns: int = 3
        @dataclass
        class Config:
            size: Size
            factor: ClassVar[int] = 2
            kind: Kind = Kind.NARROW
            extra: list = field(default_factory=lambda: [1])
            def __post_init__(self):
                self.hidden = self.factor * self.size.columns + sum(self.extra)
        """,
    ),
    "mixins, properties and private names": """
class Sized:
    @property
    def width(self):
        return self._width * 2
    @width.setter
    def width(self, value):
        self._width = value
class Base(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.__hidden = nn.Linear(1, options.pop("n", 1))
class Net(Sized, Base):
    def __init__(self):
        super(Net, self).__init__(n=3)
        self.width = 2
        self.a = self.make(self.width)
    @classmethod
    def make(cls, n):
        return nn.Linear(n, len(cls.__name__))
""",
    "exceptions and optional imports": constructor(
        "try:\n    n = {}['n']\nexcept KeyError:\n    n = 2\nfinally:\n    m = 3",
        "self.a = Norm(n * m)",
        above="""
        try:
            from not_installed import FusedNorm as Norm
        except ImportError:
            Norm = nn.LayerNorm
        """,
    ),
    "match": constructor(
        "match ('conv', 3):\n"
        "    case ('dense', n): self.a = nn.Linear(n, n)\n"
        "    case ('conv' | 'c', n) if n > 1: self.a = nn.Conv1d(n, n, n)\n"
        "    case _: raise ValueError"
    ),
    "surgery on built modules": constructor(
        "self.a = nn.Sequential(nn.Linear(1, 2), nn.BatchNorm1d(2), nn.Linear(2, 3))",
        "self.b = copy.deepcopy(self.a)",
        "for name, child in self.b.named_children():\n"
        "    if isinstance(child, nn.BatchNorm1d):\n"
        "        setattr(self.b, name, nn.LayerNorm(child.num_features))",
        "del self.a[0]",
        above="import copy",
    ),
    "sizes worked out with tensors": constructor(
        "widths = torch.linspace(2, 8, 3).long().tolist()",
        "self.a = nn.Sequential(nn.Conv2d(1, widths[1], 3, 2), nn.MaxPool2d(2))",
        "self.b = nn.Linear(self.a(torch.zeros(1, 1, 15, 15)).numel(), math.ceil(math.log2(9)))",
        above="import math",
    ),
    "a class looked up by its name": constructor(
        "self.a = globals()['Block'](1, 2)",
        "self.b = eval('nn.' + 'Linear')(2, 3)",
        "self.c = getattr(nn, 'Conv{}d'.format(1))(1, 1, 1)",
        above="class Block(nn.Linear): pass",
    ),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_the_keys_are_torchs(project, monkeypatch, name):
    module = types.ModuleType("script")
    monkeypatch.setitem(sys.modules, "script", module)
    exec(HEADER + IDIOMS[name], vars(module))
    real = module.Net()

    model = project.model(IDIOMS[name])

    assert shapes(model) == [(key, tuple(x.shape)) for key, x in real.state_dict().items()]
    assert list(model.parameters) == [key for key, _ in real.named_parameters()]
    assert model.gaps == ()


def test_a_tensor_knows_the_line_that_made_it(project):
    model = project.model(constructor("self.a = nn.Linear(1, 1)", "self.b = (\n  nn.Linear(1, 1))"))
    where = model.tensors["b.weight"].where()

    assert (where.path.endswith("model.py"), where.line, where.column) == (True, 10, 11)


UNFOLLOWED = {
    "a layer from a missing package": "self.a = lost.Block(3)",
    "an import by name": "self.a = __import__('lost').Block(3)",
    "a pickled layer": "import pickle; self.a = pickle.loads(lost.data)",
    "a call that is given the model": "lost.add_adapters(self)",
    "a walk through unknown layers": (
        "def walk(m):\n    for _, child in m.named_children(): walk(child)\n"
        "self.a = lost.Block(); walk(self)"
    ),
    "layers of an unknown number": "self.a = nn.Sequential(*lost.layers())",
    "a list extended by unknown layers": "x = []; x.extend(lost.f()); self.a = nn.Sequential(*x)",
    "an index that an unknown condition shifts": (
        "x = []\nif lost.flag: x.append(nn.ReLU())\nself.a = nn.Sequential(*x, nn.Linear(1, 1))"
    ),
}


@pytest.mark.parametrize("name", UNFOLLOWED)
def test_code_that_may_change_keys_and_cannot_be_followed_is_reported(project, name):
    model = project.model(constructor(UNFOLLOWED[name], above="import lost"))

    assert re.search("'lost'|__import__|pickle", model.gaps[0].reason)
    assert model.gaps[0].where().line >= 8  # In the lines above, after `super().__init__()`.


def test_a_layer_under_an_unknown_condition_is_in_doubt(project):
    model = project.model(
        constructor("if lost.flag: self.a = nn.Linear(1, 1)", above="import lost")
    )

    assert "'lost'" in model.tensors["a.weight"].doubt.reason


def test_a_size_that_an_unknown_condition_sets_is_unknown(project):
    lines = "self.n = 2", "if lost.flag: self.n = 3", "self.a = nn.Linear(self.n, 4, False)"

    assert shapes(project.model(constructor(*lines, above="import lost"))) == [
        ("a.weight", (4, None))
    ]


@pytest.mark.parametrize("step", ["seen[a + b] = total", "seen[a * shift] = 1", "rows.append(a)"])
def test_a_long_loop_that_is_run_again_gives_what_python_does(project, step):
    helper = f"""
def set_shift(to):
    global shift
    shift = to

def sizes(count, extra):
    seen, rows, total = {{}}, [0] * extra, 0
    alias = rows
    for a in range(count):
        for b in range(count):
            total += a
            {step}
    return len(seen) + 1, len(alias) + 1, total + b
"""
    calls = [(40, 0, 1), (40, 0, 1), (40, 0, 0), (40, 2, 1), (41, 0, 1), (40, 0, 1)]
    lines = [
        f"set_shift({shift}); self.p{n} = nn.Parameter(torch.ones(sizes({count}, {extra})))"
        for n, (count, extra, shift) in enumerate(calls)
    ]
    names, wanted = {}, []
    exec(helper, names)
    for count, extra, names["shift"] in calls:
        wanted.append(names["sizes"](count, extra))

    assert [
        shape for _, shape in shapes(project.model(constructor(*lines, above=helper)))
    ] == wanted


def test_logging_and_other_standard_calls_cost_nothing(project):
    lines = "self.log = logging.getLogger('x')", "self.log.info('%s', self)", "self.t = time.time()"

    assert project.model(constructor(*lines, above="import logging, time")).gaps == ()


@pytest.mark.parametrize(
    "step",
    [
        "seen[abs(a - b), a % 3] = len(seen)",
        "x, y = b, a; rows.append(max(x, y))",
        "if (a, b) not in seen: seen[b, a] = 1\n            else: total += 1",
        "total += rows[a - 9] if rows else 1",
        "total += 1 // (a - 3) + 1",
        "rows.append(seen); seen[a] = b",
        "rows = rows + [a]",
    ],
)
@pytest.mark.parametrize("count", [0, 6])
def test_a_nested_loop_over_numbers_gives_what_python_does(project, step, count):
    helper = f"""
def fill(count, seen, rows):
    total = b = 1
    for a in range(count):
        for b in range(a):
            {step}
    return total + b

def sizes(count):
    seen, rows = {{}}, []
    try:
        total = fill(count, seen, rows)
    except ZeroDivisionError:
        total = 77
    return len(seen) + 1, len(rows) + 1, total
"""
    names = {}
    exec(helper, names)

    model = project.model(
        constructor(f"self.p = nn.Parameter(torch.ones(sizes({count})))", above=helper)
    )

    assert shapes(model) == [("p", names["sizes"](count))]


def test_training_at_the_top_of_a_file_is_not_run(project):
    project.write("data.py", "samples = list(range(10**9))")
    above = """
    import logging
    from data import samples

    logger = logging.getLogger()

    def train():
        logger.info("training")
        while True:
            pass

    train()
    """

    model = project.model(
        constructor("logger.info('building')", "self.a = nn.Linear(2, 3, False)", above=above)
    )

    assert shapes(model) == [("a.weight", (3, 2))]
