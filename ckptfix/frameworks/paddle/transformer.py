"""Paddle's attention and transformer layers, which take the batch first."""

from __future__ import annotations

from typing import Any

from ckptfix.dataflow import ops
from ckptfix.frameworks.common import sequences
from ckptfix.frameworks.common.tables import bind
from ckptfix.frameworks.paddle.containers import LayerList
from ckptfix.frameworks.paddle.functional import activate
from ckptfix.frameworks.paddle.layer import Layer
from ckptfix.frameworks.paddle.layers import LayerNorm, Linear

_OPTIONS = {
    "dropout": 0.1,
    "activation": "relu",
    "attn_dropout": None,
    "act_dropout": None,
    "normalize_before": False,
    "weight_attr": None,
    "bias_attr": None,
}


class MultiHeadAttention(Layer):
    def __init__(
        self,
        embed_dim: Any,
        num_heads: Any,
        dropout: Any = 0.0,
        kdim: Any = None,
        vdim: Any = None,
        need_weights: Any = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if each is None else each for each in (kdim, vdim))
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(width, embed_dim, weight_attr, bias_attr)
            for width in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def forward(
        self,
        query: Any,
        key: Any = None,
        value: Any = None,
        attn_mask: Any = None,
        cache: Any = None,
    ) -> Any:
        inputs = [query if each is None else each for each in (query, key, value)]
        *projections, output = (
            (ops.transpose(each.weight, 0, 1), each.bias)
            for each in (self.q_proj, self.k_proj, self.v_proj, self.out_proj)
        )
        result, weights = sequences.multi_head_attention(
            inputs, projections, output, self.num_heads, masks=[attn_mask]
        )
        more = [weights] * bool(self.need_weights) + [cache] * (cache is not None)
        return (result, *more) if more else result


def _attr(given: Any, at: int) -> Any:
    """Options for parameters come once for all, or as a list: attentions first, linears last."""
    if not isinstance(given, tuple | list):
        return given
    return given[-1] if at < 0 else given[min(at, max(0, len(given) - 2))]


class _TransformerLayer(Layer):
    _attentions: tuple[str, ...]

    def __init__(
        self, d_model: Any, nhead: Any, dim_feedforward: Any, *args: Any, **kwargs: Any
    ) -> None:
        given = bind({**_OPTIONS, "layer_norm_eps": 1e-5}, args, kwargs)
        super().__init__()
        self._config = dict(d_model=d_model, nhead=nhead, dim_feedforward=dim_feedforward, **given)
        self.normalize_before = given["normalize_before"]

        def attrs(at: int) -> dict[str, Any]:
            return {name: _attr(given[name], at) for name in ("weight_attr", "bias_attr")}

        for at, name in enumerate(self._attentions):
            setattr(self, name, MultiHeadAttention(d_model, nhead, **attrs(at)))
        self.linear1 = Linear(d_model, dim_feedforward, **attrs(-1))
        self.linear2 = Linear(dim_feedforward, d_model, **attrs(-1))
        for number in range(1, len(self._attentions) + 2):
            setattr(self, f"norm{number}", LayerNorm(d_model, given["layer_norm_eps"]))

    def _run(self, x: Any, cache: Any, *branches: Any) -> Any:
        for number, branch in enumerate((*branches, self._feed_forward), 1):
            norm = getattr(self, f"norm{number}")
            x = x + branch(norm(x)) if self.normalize_before else norm(x + branch(x))
        return x if cache is None else (x, cache)

    def _feed_forward(self, x: Any) -> Any:
        return self.linear2(activate(self._config["activation"], self.linear1(x)))


class TransformerEncoderLayer(_TransformerLayer):
    _attentions = ("self_attn",)

    def forward(self, src: Any, src_mask: Any = None, cache: Any = None) -> Any:
        return self._run(src, cache, lambda x: self.self_attn(x, x, x, src_mask))


class TransformerDecoderLayer(_TransformerLayer):
    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        cache: Any = None,
    ) -> Any:
        return self._run(
            tgt,
            cache,
            lambda x: self.self_attn(x, x, x, tgt_mask),
            lambda x: self.cross_attn(x, memory, memory, memory_mask),
        )


class _Stack(Layer):
    def _build(self, first: Any, num_layers: Any, norm: Any) -> None:
        others = (type(first)(**first._config) for _ in range(1, num_layers))
        self.layers = LayerList([first, *others][:num_layers])
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Any, cache: Any, *args: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args)
        x = x if self.norm is None else self.norm(x)
        return x if cache is None else (x, cache)


class TransformerEncoder(_Stack):
    def __init__(self, encoder_layer: Any, num_layers: Any, norm: Any = None) -> None:
        super().__init__()
        self._build(encoder_layer, num_layers, norm)

    def forward(self, src: Any, src_mask: Any = None, cache: Any = None) -> Any:
        return self._run(src, cache, src_mask)


class TransformerDecoder(_Stack):
    def __init__(self, decoder_layer: Any, num_layers: Any, norm: Any = None) -> None:
        super().__init__()
        self._build(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        cache: Any = None,
    ) -> Any:
        return self._run(tgt, cache, memory, tgt_mask, memory_mask)


class Transformer(Layer):
    def __init__(
        self,
        d_model: Any = 512,
        nhead: Any = 8,
        num_encoder_layers: Any = 6,
        num_decoder_layers: Any = 6,
        dim_feedforward: Any = 2048,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        given = bind({**_OPTIONS, "custom_encoder": None, "custom_decoder": None}, args, kwargs)
        self.d_model, self.nhead = d_model, nhead

        def build(name: str, stack: Any, kind: Any, count: Any) -> Any:
            if given[f"custom_{name}"] is not None:
                return given[f"custom_{name}"]
            return stack(kind(d_model, nhead, dim_feedforward, **given), count, LayerNorm(d_model))

        self.encoder = build(
            "encoder", TransformerEncoder, TransformerEncoderLayer, num_encoder_layers
        )
        self.decoder = build(
            "decoder", TransformerDecoder, TransformerDecoderLayer, num_decoder_layers
        )

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
    ) -> Any:
        return self.decoder(tgt, self.encoder(src, src_mask), tgt_mask, memory_mask)
