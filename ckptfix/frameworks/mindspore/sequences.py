"""The recurrent, attention and transformer layers of `mindspore.nn`."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.frameworks.common import sequences
from ckptfix.frameworks.mindspore.cell import Cell
from ckptfix.frameworks.mindspore.containers import CellList
from ckptfix.frameworks.mindspore.functions import OPS
from ckptfix.frameworks.mindspore.layers import Dense
from ckptfix.frameworks.mindspore.norms import LayerNorm
from ckptfix.frameworks.mindspore.parameter import ParameterTuple, learned

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


class _RNNBase(Cell):
    _kind: str

    def __init__(
        self,
        input_size: Any,
        hidden_size: Any,
        num_layers: Any = 1,
        has_bias: Any = True,
        batch_first: Any = False,
        dropout: Any = 0.0,
        bidirectional: Any = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.hidden_size, self.num_layers, self.has_bias = hidden_size, num_layers, has_bias
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        ways = ("", "_reverse") if bidirectional else ("",)
        rows = _GATES[self._kind] * hidden_size
        inputs = {
            f"l{layer}{way}": hidden_size * len(ways) if layer else input_size
            for layer in range(num_layers)
            for way in ways
        }
        biased = list(inputs) if has_bias else []
        self.w_ih_list = ParameterTuple(learned(f"weight_ih_{n}", rows, inputs[n]) for n in inputs)
        self.w_hh_list = ParameterTuple(
            learned(f"weight_hh_{n}", rows, hidden_size) for n in inputs
        )
        self.b_ih_list = ParameterTuple(learned(f"bias_ih_{n}", rows) for n in biased)
        self.b_hh_list = ParameterTuple(learned(f"bias_hh_{n}", rows) for n in biased)

    def construct(self, x: Any, hx: Any = None, seq_length: Any = None) -> Any:
        lists = (self.w_ih_list, self.w_hh_list, self.b_ih_list, self.b_hh_list)
        runs = list(zip(*filter(None, lists), strict=True))
        ways = len(runs) // self.num_layers
        layers = [runs[at : at + ways] for at in range(0, len(runs), ways)]
        return sequences.recurrent_stack(self._kind, x, hx, layers, self.batch_first)


class LSTM(_RNNBase):
    _kind = "lstm"


class GRU(_RNNBase):
    _kind = "gru"


class RNN(_RNNBase):
    def __init__(self, *args: Any, nonlinearity: str = "tanh", **kwargs: Any) -> None:
        self._kind = f"rnn_{nonlinearity}"
        super().__init__(*args, **kwargs)


class RNNCellBase(Cell):
    _kind: str

    def __init__(
        self, input_size: Any, hidden_size: Any, has_bias: Any = True, dtype: Any = None
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.has_bias = input_size, hidden_size, has_bias
        rows = _GATES[self._kind] * hidden_size
        self.weight_ih = ops.parameter(rows, input_size)
        self.weight_hh = ops.parameter(rows, hidden_size)
        self.bias_ih, self.bias_hh = (ops.parameter(rows) if has_bias else None for _ in range(2))

    def construct(self, x: Any, hx: Any) -> Any:
        weights = (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return sequences.recurrent_cell(self._kind, x, hx, weights)


class LSTMCell(RNNCellBase):
    _kind = "lstm"


class GRUCell(RNNCellBase):
    _kind = "gru"


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: Any,
        hidden_size: Any,
        has_bias: Any = True,
        nonlinearity: str = "tanh",
        dtype: Any = None,
    ) -> None:
        self._kind = f"rnn_{nonlinearity}"
        super().__init__(input_size, hidden_size, has_bias)


class MultiheadAttention(Cell):
    def __init__(
        self,
        embed_dim: Any,
        num_heads: Any,
        dropout: Any = 0.0,
        has_bias: Any = True,
        add_bias_kv: Any = False,
        add_zero_attn: Any = False,
        kdim: Any = None,
        vdim: Any = None,
        batch_first: Any = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if each is None else each for each in (kdim, vdim))
        self.dropout, self.batch_first = dropout, batch_first
        packed = all(each is None or each == embed_dim for each in (kdim, vdim))
        self.in_proj_weight = ops.parameter(3 * embed_dim, embed_dim) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else ops.parameter(embed_dim, width)
            for width in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = ops.parameter(3 * embed_dim) if has_bias else None
        self.out_proj = Dense(embed_dim, embed_dim, has_bias=has_bias)
        self.bias_k, self.bias_v = (
            ops.parameter(1, 1, embed_dim) if add_bias_kv else None for _ in range(2)
        )

    def construct(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: Any = True,
        attn_mask: Any = None,
        average_attn_weights: Any = True,
    ) -> Any:
        separate = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        weights = separate if self.in_proj_weight is None else self.in_proj_weight
        results = sequences.multi_head_attention(
            (query, key, value),
            sequences.packed_projections(weights, self.in_proj_bias),
            (self.out_proj.weight, self.out_proj.bias),
            self.num_heads,
            self.batch_first,
            (attn_mask, key_padding_mask),
            (self.bias_k, self.bias_v),
        )
        return results[:1] if need_weights is False else results


class _TransformerLayer(Cell):
    _attentions: tuple[str, ...]
    _settings: tuple[Any, ...]

    def __init__(
        self,
        d_model: Any,
        nhead: Any,
        dim_feedforward: Any = 2048,
        dropout: Any = 0.1,
        activation: Any = "relu",
        layer_norm_eps: Any = 1e-5,
        batch_first: Any = False,
        norm_first: Any = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self._settings = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps)
        self._settings += (batch_first, norm_first)
        self.d_model, self.nhead, self.norm_first = d_model, nhead, norm_first
        for name in self._attentions:
            setattr(self, name, MultiheadAttention(d_model, nhead, batch_first=batch_first))
        self.dense1, self.dense2 = Dense(d_model, dim_feedforward), Dense(dim_feedforward, d_model)
        for number in range(1, len(self._attentions) + 2):
            setattr(self, f"norm{number}", LayerNorm((d_model,), epsilon=layer_norm_eps))
        self.activation1 = activation
        self.activation = OPS[activation] if isinstance(activation, str) else activation

    def _run(self, x: Any, *branches: Any) -> Any:
        for number, branch in enumerate((*branches, self._feed_forward), 1):
            norm = getattr(self, f"norm{number}")
            x = x + branch(norm(x)) if self.norm_first else norm(x + branch(x))
        return x

    def _feed_forward(self, x: Any) -> Any:
        return self.dense2(self.activation(self.dense1(x)))


class TransformerEncoderLayer(_TransformerLayer):
    _attentions = ("self_attn",)

    def construct(self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None) -> Any:
        masks = {"attn_mask": src_mask, "key_padding_mask": src_key_padding_mask}
        return self._run(src, lambda x: self.self_attn(x, x, x, **masks)[0])


class TransformerDecoderLayer(_TransformerLayer):
    _attentions = ("self_attn", "multihead_attn")

    def construct(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
    ) -> Any:
        own = {"attn_mask": tgt_mask, "key_padding_mask": tgt_key_padding_mask}
        other = {"attn_mask": memory_mask, "key_padding_mask": memory_key_padding_mask}
        return self._run(
            tgt,
            lambda x: self.self_attn(x, x, x, **own)[0],
            lambda x: self.multihead_attn(x, memory, memory, **other)[0],
        )


class _Stack(Cell):
    def _build(self, kind: type[_TransformerLayer], like: Any, num_layers: Any, norm: Any) -> None:
        """The given layer lends only its settings, even if it is of a subclass."""
        model = kind(*like._settings)
        self.layers = CellList([deepcopy(model) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    def __init__(self, encoder_layer: Any, num_layers: Any, norm: Any = None) -> None:
        super().__init__()
        self._build(TransformerEncoderLayer, encoder_layer, num_layers, norm)

    def construct(self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None) -> Any:
        return self._run(src, src_mask, src_key_padding_mask)


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Any, num_layers: Any, norm: Any = None) -> None:
        super().__init__()
        self._build(TransformerDecoderLayer, decoder_layer, num_layers, norm)

    def construct(self, tgt: Any, memory: Any, *args: Any, **kwargs: Any) -> Any:
        return self._run(tgt, memory, *args, **kwargs)


class Transformer(Cell):
    def __init__(
        self,
        d_model: Any = 512,
        nhead: Any = 8,
        num_encoder_layers: Any = 6,
        num_decoder_layers: Any = 6,
        dim_feedforward: Any = 2048,
        dropout: Any = 0.1,
        activation: Any = "relu",
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: Any = 1e-5,
        batch_first: Any = False,
        norm_first: Any = False,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        settings = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps)

        def build(stack: Any, layer: Any, count: Any) -> Any:
            norm = LayerNorm((d_model,), epsilon=layer_norm_eps)
            return stack(layer(*settings, batch_first, norm_first), count, norm)

        if custom_encoder is None:
            custom_encoder = build(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = build(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def construct(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask)
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        return self.decoder(tgt, memory, *masks)
