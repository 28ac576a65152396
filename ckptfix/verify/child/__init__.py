"""What runs beside the user's code. It needs only numpy and Python 3.8, and nothing of ckptfix.

Messages are made of built-in types, because the two processes' numpy versions may differ.
"""

from __future__ import annotations

import inspect
import os
import pickle
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from . import importing
from .runtimes import Runtime, runtime_of

if TYPE_CHECKING:
    Packed = tuple[str, tuple[int, ...], bytes]  # An array's dtype, shape and bytes.
    Summary = tuple[int, float, float, float]  # Size, mean, mean size and root mean square.
    Call = tuple[str, Summary | None, Summary | None]  # A layer's path, input and output.
    Inputs = list[tuple[str | None, Packed]]
else:
    Packed = Summary = Call = tuple

_DEEPEST_OUTPUT = 6


def pack(array: Any) -> Packed:
    return array.dtype.str, tuple(array.shape), array.tobytes()


def unpack(packed: Packed) -> Any:
    return np.frombuffer(packed[2], packed[0]).reshape(packed[1]).copy()


class Session:
    """One model. Its public methods are the requests that it answers."""

    runtime: Runtime
    root = ""  # The folder of the user's code.

    def answer(self, request: tuple[str, tuple[Any, ...]]) -> tuple[Any, Any]:
        """A failure (its cause, file and line) or None, and the result."""
        method, arguments = request
        try:
            return None, getattr(self, method)(*arguments)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [x for x in frames if x.filename.startswith(self.root) and _is_users(x.filename)]
            place = (own[-1].filename, own[-1].lineno) if own else (None, None)
            said = next((line for line in str(error).splitlines() if line.strip()), "")
            return (f"{type(error).__name__}: {said[:300]}", *place), None

    def build(self, source: dict[str, Any]) -> dict[str, Any]:
        source = importing.prepare(source)
        self.root = source["first"][0]
        namespace = importing.namespace(source)
        importing.seed()
        self.runtime = runtime = runtime_of(eval(source["expression"], namespace))
        self.tensors = runtime.tensors()
        first: dict[int, str] = {}
        ties = {key: first.setdefault(id(each), key) for key, each in self.tensors.items()}
        parameters = inspect.signature(runtime.forward).parameters.values()
        required = [x for x in parameters if x.default is x.empty and x.kind < x.VAR_POSITIONAL]
        return {
            "framework": runtime.name,
            "shapes": {key: tuple(each.shape) for key, each in self.tensors.items()},
            "ties": {key: original for key, original in ties.items() if key != original},
            "parameters": tuple(first[id(x)] for x in runtime.parameters() if id(x) in first),
            "layers": runtime.input_hints(),
            "arguments": len(required) or 1,
        }

    def load(self, key: str, packed: Packed) -> None:
        self.runtime.assign(self.tensors[key], unpack(packed))

    def disturb(self) -> None:
        """Scale each weight at random. Zeros stay, and so whatever they hide stays hidden."""
        random = np.random.RandomState(0)
        for tensor in self.tensors.values():
            values = self.runtime.array(tensor)
            if values.dtype.kind in "fc":
                factors = random.uniform(0.5, 1.5, values.shape)
                self.runtime.assign(tensor, np.asarray(values * factors, values.dtype))

    def run(self, inputs: Inputs) -> dict[str, Packed]:
        given = [(keyword, self.runtime.tensor(unpack(each))) for keyword, each in inputs]
        importing.seed()
        result = self.runtime.call(
            [tensor for keyword, tensor in given if not keyword],
            {keyword: tensor for keyword, tensor in given if keyword},
        )
        return {place: pack(self.runtime.array(each)) for place, each in self._tensors_in(result)}

    def trace(self, inputs: Inputs) -> tuple[dict[str, Packed], list[Call]]:
        """Run, and note what each layer with weights was given and what it made."""
        calls: list[Call] = []
        entered: list[Summary | None] = []

        def before(_: Any, arguments: Any) -> None:
            entered.append(self._summary(arguments))

        with ExitStack() as stack:
            for path, layer in self.runtime.weighted_layers():

                def after(_: Any, __: Any, output: Any, path: str = path) -> None:
                    calls.append((path, entered.pop(), self._summary(output)))

                for hook in self.runtime.watch(layer, before, after):
                    stack.callback(hook.remove)
            return self.run(inputs), calls

    def _summary(self, value: Any) -> Summary | None:
        """Of the first tensor in a value. It is the same however the elements are arranged."""
        for _, tensor in self._tensors_in(value):
            values = np.real(self.runtime.array(tensor)).astype(np.float64)
            values = values[np.isfinite(values)]
            if values.size:
                moments = values.mean(), np.abs(values).mean(), np.sqrt(np.square(values).mean())
                return values.size, float(moments[0]), float(moments[1]), float(moments[2])
        return None

    def _tensors_in(self, value: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
        if self.runtime.is_tensor(value):
            yield place or "[0]", value
            return
        if isinstance(value, Mapping):
            inner = {f".{key}": each for key, each in value.items()}
        elif isinstance(value, (list, tuple)):
            inner = {f"[{index}]": each for index, each in enumerate(value)}
        else:  # A dataclass, say, or a distribution.
            inner = {f".{key}": each for key, each in getattr(value, "__dict__", {}).items()}
        for step, each in inner.items() if depth < _DEEPEST_OUTPUT else ():
            yield from self._tensors_in(each, place + step, depth + 1)


def _is_users(file: str) -> bool:
    return "site-packages" not in file and not file.startswith(os.path.dirname(__file__))


def serve() -> None:
    """Answer requests until the parent hangs up. What the user's code prints goes to stderr."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(sys.stderr.fileno(), 1)
    session = Session()
    while requests.peek(1):
        pickle.dump(session.answer(pickle.load(requests)), answers, protocol=4)
        answers.flush()
