"""Recurrent layers and cells."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import as_tensor, static
from ckptfix.frameworks.common.sequences import recurrent_cell, recurrent_stack
from ckptfix.frameworks.common.tables import bind
from ckptfix.frameworks.torch.module import Module

_GATES = {"lstm": 4, "gru": 3, "rnn": 1}
_STACKED = {"bias": True, "batch_first": False, "dropout": 0.0, "bidirectional": False}


class _Recurrent(Module):
    _kind: str
    _settings: dict[str, Any]

    def __init__(self, input_size: Any, hidden_size: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, hidden_size
        for name, value in bind(self._settings, args, kwargs).items():
            setattr(self, name, value)

    def _add_weights(self, suffix: str, inputs: Any, state: Any) -> list[str]:
        rows = _GATES[self._kind] * self.hidden_size
        shapes: dict[str, tuple[Any, ...]] = {"weight_ih": (rows, inputs)}
        shapes["weight_hh"] = (rows, state)
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if getattr(self, "proj_size", 0):
            shapes["weight_hr"] = (state, self.hidden_size)
        for name, shape in shapes.items():
            setattr(self, name + suffix, ops.parameter(*shape))
        return [name + suffix for name in shapes]

    def _operator(self) -> str:
        return f"rnn_{static(self.nonlinearity)}" if self._kind == "rnn" else self._kind

    def reset_parameters(self) -> None:
        """Starting values do not matter."""

    flatten_parameters = reset_parameters


class RNNBase(_Recurrent):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.proj_size: Any = getattr(self, "proj_size", 0)
        state = self.proj_size or self.hidden_size
        directions = ("", "_reverse") if self.bidirectional else ("",)
        self._weight_names = [
            [
                self._add_weights(
                    f"_l{n}{direction}", state * len(directions) if n else self.input_size, state
                )
                for direction in directions
            ]
            for n in range(self.num_layers)
        ]

    def forward(self, input: Any, hx: Any = None) -> Any:
        layers = [
            [[getattr(self, name) for name in names] for names in directions]
            for directions in self._weight_names
        ]
        packed = isinstance(input, PackedSequence)
        x, batch_first = (input.data, True) if packed else (input, self.batch_first)
        output, state = recurrent_stack(self._operator(), x, hx, layers, batch_first)
        return PackedSequence(output) if packed else output, state


class RNNCellBase(_Recurrent):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._weight_names = self._add_weights("", self.input_size, self.hidden_size)
        if not self.bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)

    def forward(self, input: Any, hx: Any = None) -> Any:
        weights = [getattr(self, name) for name in self._weight_names]
        return recurrent_cell(self._operator(), input, hx, weights)


class PackedSequence:
    """Sequences that are kept padded all the same, batch first."""

    def __init__(self, data: Any, *unused: Any, **options: Any) -> None:
        self.data = data


def _pack(input: Any, lengths: Any, batch_first: Any = False, enforce_sorted: Any = True) -> Any:
    return PackedSequence(input if batch_first else ops.transpose(input, 0, 1))


def _unpack(sequence: Any, batch_first: Any = False, *unused: Any, **options: Any) -> Any:
    x = as_tensor(sequence.data if isinstance(sequence, PackedSequence) else sequence)
    return x if batch_first else ops.transpose(x, 0, 1), ops.shaped("lengths", [x], x.shape[:1])


def _layer(name: str, base: type, **settings: Any) -> type:
    return type(name, (base,), {"_kind": name.removesuffix("Cell").lower(), "_settings": settings})


RECURRENT = (
    RNNBase,
    RNNCellBase,
    _layer("RNN", RNNBase, num_layers=1, nonlinearity="tanh", **_STACKED),
    _layer("GRU", RNNBase, num_layers=1, **_STACKED),
    _layer("LSTM", RNNBase, num_layers=1, **_STACKED, proj_size=0),
    _layer("RNNCell", RNNCellBase, bias=True, nonlinearity="tanh"),
    _layer("GRUCell", RNNCellBase, bias=True),
    _layer("LSTMCell", RNNCellBase, bias=True),
)
PACKING = {
    "PackedSequence": PackedSequence,
    "pack_padded_sequence": _pack,
    "pad_packed_sequence": _unpack,
}
