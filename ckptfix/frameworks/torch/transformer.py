"""Multi-head attention and the transformer layers that are built on it."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from ckptfix.dataflow import ops
from ckptfix.dataflow.tensor import Tensor, static
from ckptfix.frameworks.common.pointwise import ACTIVATIONS
from ckptfix.frameworks.common.sequences import multi_head_attention, packed_projections
from ckptfix.frameworks.common.tables import bind
from ckptfix.frameworks.torch.basic import BASIC
from ckptfix.frameworks.torch.containers import ModuleList
from ckptfix.frameworks.torch.module import Module

Linear, LayerNorm, Dropout = BASIC["Linear"], BASIC["LayerNorm"], BASIC["Dropout"]
NonDynamicallyQuantizableLinear = type("NonDynamicallyQuantizableLinear", (Linear,), {})

_SEPARATE = ("q_proj_weight", "k_proj_weight", "v_proj_weight")
_FUNCTION_PARAMETERS = """query key value embed_dim_to_check num_heads in_proj_weight in_proj_bias
    bias_k bias_v add_zero_attn dropout_p out_proj_weight out_proj_bias training key_padding_mask
    need_weights attn_mask use_separate_proj_weight q_proj_weight k_proj_weight v_proj_weight"""


def multi_head_attention_forward(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    given = bind(dict.fromkeys(_FUNCTION_PARAMETERS.split()), args, kwargs)
    separate = [given[name] for name in _SEPARATE]
    weights = separate if given["use_separate_proj_weight"] else given["in_proj_weight"]
    return multi_head_attention(
        [given["query"], given["key"], given["value"]],
        packed_projections(weights, given["in_proj_bias"]),
        (given["out_proj_weight"], given["out_proj_bias"]),
        given["num_heads"],
        False,
        (given["attn_mask"], given["key_padding_mask"]),
        (given["bias_k"], given["bias_v"]),
    )


class MultiheadAttention(Module):
    def __init__(
        self,
        embed_dim: Any,
        num_heads: Any,
        dropout: Any = 0.0,
        bias: Any = True,
        add_bias_kv: Any = False,
        add_zero_attn: Any = False,
        kdim: Any = None,
        vdim: Any = None,
        batch_first: Any = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        self.kdim, self.vdim = (embed_dim if each is None else each for each in (kdim, vdim))
        packed = all(each is embed_dim or each == embed_dim for each in (self.kdim, self.vdim))
        self._qkv_same_embed_dim = packed
        for name, width in zip(_SEPARATE, (embed_dim, self.kdim, self.vdim)):
            self.register_parameter(name, None if packed else ops.parameter(embed_dim, width))
        rows = 3 * embed_dim
        self.register_parameter(
            "in_proj_weight", ops.parameter(rows, embed_dim) if packed else None
        )
        self.register_parameter("in_proj_bias", ops.parameter(rows) if bias else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias=bias)
        self.bias_k = ops.parameter(1, 1, embed_dim) if add_bias_kv else None
        self.bias_v = ops.parameter(1, 1, embed_dim) if add_bias_kv else None

    def _reset_parameters(self) -> None:
        """Starting values do not matter."""

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: Any = True,
        attn_mask: Any = None,
        average_attn_weights: Any = True,
        is_causal: Any = False,
    ) -> tuple[Tensor, Tensor | None]:
        separate = [getattr(self, name) for name in _SEPARATE]
        matrices = self.in_proj_weight if self._qkv_same_embed_dim else separate
        result, weights = multi_head_attention(
            (query, key, value),
            packed_projections(matrices, self.in_proj_bias),
            (self.out_proj.weight, self.out_proj.bias),
            self.num_heads,
            self.batch_first,
            (attn_mask, key_padding_mask),
            (self.bias_k, self.bias_v),
        )
        return result, None if need_weights is False else weights


class _TransformerLayer(Module):
    _attentions: tuple[str, ...]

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
        bias: Any = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        for name in self._attentions:
            attention = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
            setattr(self, name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm_first = norm_first
        blocks = range(1, len(self._attentions) + 2)
        for n in blocks:
            setattr(self, f"norm{n}", LayerNorm(d_model, layer_norm_eps, bias=bias))
        for n in blocks:
            setattr(self, f"dropout{n}", Dropout(dropout))
        self.activation = ACTIVATIONS.get(static(activation), activation)

    def _residual(self, x: Any, norm: Any, block: Callable[..., Any], *args: Any) -> Any:
        return x + block(norm(x), *args) if self.norm_first else norm(x + block(x, *args))

    def _sa_block(self, x: Any, attn_mask: Any, key_padding_mask: Any, is_causal: Any = 0) -> Any:
        return self.self_attn(x, x, x, attn_mask=attn_mask, key_padding_mask=key_padding_mask)[0]

    def _ff_block(self, x: Any) -> Any:
        return self.linear2(self.activation(self.linear1(x)))


class TransformerEncoderLayer(_TransformerLayer):
    _attentions = ("self_attn",)

    def forward(
        self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = 0
    ) -> Any:
        x = self._residual(src, self.norm1, self._sa_block, src_mask, src_key_padding_mask)
        return self._residual(x, self.norm2, self._ff_block)


class TransformerDecoderLayer(_TransformerLayer):
    _attentions = ("self_attn", "multihead_attn")

    def _mha_block(
        self, x: Any, mem: Any, attn_mask: Any, key_padding_mask: Any, is_causal: Any = False
    ) -> Any:
        masks = {"attn_mask": attn_mask, "key_padding_mask": key_padding_mask}
        return self.multihead_attn(x, mem, mem, **masks)[0]

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: Any = False,
        memory_is_causal: Any = False,
    ) -> Any:
        x = self._residual(tgt, self.norm1, self._sa_block, tgt_mask, tgt_key_padding_mask)
        masks = (memory_mask, memory_key_padding_mask)
        x = self._residual(x, self.norm2, self._mha_block, memory, *masks)
        return self._residual(x, self.norm3, self._ff_block)


class _Stack(Module):
    def __init__(self, layer: Any, num_layers: Any, norm: Any) -> None:
        super().__init__()
        self.layers = ModuleList([deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    def __init__(
        self, encoder_layer: Any, num_layers: Any, norm: Any = None, *_: Any, **__: Any
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Any:
        return self._run(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask)


_DECODER_MASKS = dict.fromkeys(
    ("tgt_mask", "memory_mask", "tgt_key_padding_mask", "memory_key_padding_mask")
)


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Any, num_layers: Any, norm: Any = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Any, memory: Any, *args: Any, **kwargs: Any) -> Any:
        return self._run(tgt, memory, **bind(_DECODER_MASKS, args, kwargs))


class Transformer(Module):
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
        bias: Any = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        sizes = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps)

        def stack(kind: type, layer: type, depth: Any) -> Any:
            norm = LayerNorm(d_model, layer_norm_eps, bias=bias)
            return kind(layer(*sizes, batch_first, norm_first, bias), depth, norm)

        if custom_encoder is None:
            custom_encoder = stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        **causal: Any,
    ) -> Any:
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask)
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        return self.decoder(tgt, memory, **bind(_DECODER_MASKS, masks, {}))

    @staticmethod
    def generate_square_subsequent_mask(sz: Any, device: Any = None, dtype: Any = None) -> Tensor:
        return ops.along("triu", ops.full((sz, sz), float("-inf")), (-2, -1), 1)


TRANSFORMER = (
    MultiheadAttention,
    TransformerEncoderLayer,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerDecoder,
    Transformer,
)
