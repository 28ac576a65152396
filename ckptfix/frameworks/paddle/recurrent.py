"""Paddle's recurrent layers, which are lists of runners that each hold a cell or two."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, as_tensor
from ckptfix.frameworks.common import sequences
from ckptfix.frameworks.common.tables import bind
from ckptfix.frameworks.paddle.containers import LayerList
from ckptfix.frameworks.paddle.layer import Layer, new_parameter, parameters, wanted

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_ATTRS = dict.fromkeys(f"{name}_attr" for name in _WEIGHTS)


class RNNCellBase(Layer):
    def get_initial_states(self, batch_ref: Any, *args: Any, **kwargs: Any) -> Any:
        return ops.opaque("initial_states")


class _Cell(RNNCellBase):
    _gates: int
    _kind: str
    _options: dict[str, Any] = _ATTRS

    def __init__(self, input_size: Any, hidden_size: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        given = bind(self._options, args, kwargs)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.proj_size, rows = given.get("proj_size", 0), self._gates * hidden_size
        shapes = ((rows, input_size), (rows, self.proj_size or hidden_size), (rows,), (rows,))
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            made = new_parameter(given[f"{name}_attr"], *shape)
            # Switched off, a weight is only frozen.
            setattr(self, name, ops.parameter(*shape, trainable=False) if made is None else made)
        if self.proj_size:
            self.weight_ho = ops.parameter(hidden_size, self.proj_size)
        if "activation" in given:
            self._kind = f"rnn_{given['activation']}"

    def _weights(self) -> list[Tensor]:
        projection = [ops.transpose(self.weight_ho, 0, 1)] if self.proj_size else []
        return [*(getattr(self, name) for name in _WEIGHTS), *projection]

    def forward(self, inputs: Any, states: Any = None) -> Any:
        state = sequences.recurrent_cell(self._kind, inputs, states, self._weights())
        return state[0] if isinstance(state, tuple) else state, state


class SimpleRNNCell(_Cell):
    _gates, _options = 1, {"activation": "tanh", **_ATTRS}


class LSTMCell(_Cell):
    _gates, _kind, _options = 4, "lstm", {**_ATTRS, "proj_size": 0}


class GRUCell(_Cell):
    _gates, _kind = 3, "gru"


class RNN(Layer):
    def __init__(self, cell: Any, is_reverse: Any = False, time_major: Any = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(self, inputs: Any, initial_states: Any = None, *args: Any, **kwargs: Any) -> Any:
        """One step stands for all of them, as any cell may be given."""
        x, time = as_tensor(inputs), 0 if self.time_major else 1
        x.require_rank(3)
        output, state = self.cell(ops.select(x, time, -1 if self.is_reverse else 0), initial_states)
        axes = list(as_tensor(output).node.axes)
        axes.insert(time, x.node.axes[time])
        return ops.shaped("steps", [output], axes, self.is_reverse), state


class BiRNN(Layer):
    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: Any = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(self, inputs: Any, initial_states: Any = None, *args: Any, **kwargs: Any) -> Any:
        first, second = (None, None) if initial_states is None else initial_states
        ahead, last = RNN(self.cell_fw, False, self.time_major)(inputs, first)
        behind, earliest = RNN(self.cell_bw, True, self.time_major)(inputs, second)
        return ops.cat([ahead, behind], -1), (last, earliest)


class RNNBase(LayerList):
    """Every weight is saved twice: under its cell, and under torch's name for it."""

    _cell: type[_Cell]

    def __init__(
        self,
        input_size: Any,
        hidden_size: Any,
        num_layers: Any = 1,
        direction: Any = "forward",
        time_major: Any = False,
        dropout: Any = 0.0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        given = bind(self._cell._options, args, kwargs)
        ways = ("",) if direction == "forward" else ("", "_reverse")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.time_major, self.dropout, self.num_directions = time_major, dropout, len(ways)
        later = len(ways) * (given.get("proj_size") or hidden_size)
        for layer in range(num_layers):
            cells = [self._cell(later if layer else input_size, hidden_size, **given) for _ in ways]
            runner: Any = RNN if len(cells) == 1 else BiRNN
            self.append(runner(*cells, time_major=time_major))
        named = [name for name in _WEIGHTS if "weight" in name or wanted(given[f"{name}_attr"])]
        names = [f"{name}_l{n}{way}" for n in range(num_layers) for way in ways for name in named]
        # Paddle pairs the two lists by position, even where frozen or projecting weights shift one.
        for name, parameter in zip(names, parameters(self)):
            setattr(self, name, parameter)

    def forward(self, inputs: Any, initial_states: Any = None, sequence_length: Any = None) -> Any:
        cells = [runner.children() for runner in self]
        layers = [[cell._weights() for cell in each] for each in cells]
        kind, batch_first = cells[0][0]._kind, not self.time_major
        return sequences.recurrent_stack(kind, inputs, initial_states, layers, batch_first)


class SimpleRNN(RNNBase):
    _cell = SimpleRNNCell


class LSTM(RNNBase):
    _cell = LSTMCell


class GRU(RNNBase):
    _cell = GRUCell
