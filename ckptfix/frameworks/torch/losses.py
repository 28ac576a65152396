"""Loss layers. Some keep their class weights as buffers."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ckptfix.dataflow import ops
from ckptfix.frameworks.common.functional import FUNCTIONAL
from ckptfix.frameworks.common.reductions import log_softmax
from ckptfix.frameworks.common.tables import bind
from ckptfix.frameworks.torch.basic import BASIC
from ckptfix.frameworks.torch.containers import ModuleList, Sequential
from ckptfix.frameworks.torch.module import Module

_BUFFERS = ("weight", "pos_weight")
_DEFAULTS = {"reduction": "mean", "ignore_index": -100, "label_smoothing": 0.0}
_REDUCTION = "size_average reduce reduction"
_CLASSES = "weight size_average ignore_index reduce reduction"

# Each layer's function, then its parameters.
_ROWS = {
    "CrossEntropyLoss": f"cross_entropy {_CLASSES} label_smoothing",
    "NLLLoss": f"nll_loss {_CLASSES}",
    "NLLLoss2d": f"nll_loss {_CLASSES}",
    "BCELoss": f"binary_cross_entropy weight {_REDUCTION}",
    "BCEWithLogitsLoss": f"binary_cross_entropy_with_logits weight {_REDUCTION} pos_weight",
    "MultiLabelSoftMarginLoss": f"multilabel_soft_margin_loss weight {_REDUCTION}",
    "MultiMarginLoss": f"multi_margin_loss p margin weight {_REDUCTION}",
    "MultiLabelMarginLoss": f"multilabel_margin_loss {_REDUCTION}",
    "L1Loss": f"l1_loss {_REDUCTION}",
    "MSELoss": f"mse_loss {_REDUCTION}",
    "SmoothL1Loss": f"smooth_l1_loss {_REDUCTION} beta",
    "HuberLoss": "huber_loss reduction delta",
    "KLDivLoss": f"kl_div {_REDUCTION} log_target",
    "CTCLoss": "ctc_loss blank reduction zero_infinity",
    "SoftMarginLoss": f"soft_margin_loss {_REDUCTION}",
    "PoissonNLLLoss": "poisson_nll_loss log_input full size_average eps reduce reduction",
    "GaussianNLLLoss": "gaussian_nll_loss full eps reduction",
    "HingeEmbeddingLoss": f"hinge_embedding_loss margin {_REDUCTION}",
    "CosineEmbeddingLoss": f"cosine_embedding_loss margin {_REDUCTION}",
    "MarginRankingLoss": f"margin_ranking_loss margin {_REDUCTION}",
    "TripletMarginLoss": f"triplet_margin_loss margin p eps swap {_REDUCTION}",
    "TripletMarginWithDistanceLoss": (
        "triplet_margin_with_distance_loss distance_function margin swap reduction"
    ),
}


class _Loss(Module):
    _row = f"- {_REDUCTION}"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        defaults = {name: _DEFAULTS.get(name) for name in self._row.split()[1:]}
        for name, value in bind(defaults, args, kwargs).items():
            if name in _BUFFERS:
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        function = FUNCTIONAL[self._row.split()[0]]
        return function(*args, *self._buffers.values(), **kwargs, reduction=self.reduction)


class _WeightedLoss(_Loss):
    _row = f"- weight {_REDUCTION}"


class _Scored(NamedTuple):
    output: Any
    loss: Any


class AdaptiveLogSoftmaxWithLoss(Module):
    def __init__(
        self,
        in_features: Any,
        n_classes: Any,
        cutoffs: Any,
        div_value: Any = 4.0,
        head_bias: Any = False,
        **_: Any,
    ) -> None:
        super().__init__()
        self.in_features, self.n_classes = in_features, n_classes
        self.cutoffs = edges = [*cutoffs, n_classes]
        linear = BASIC["Linear"]
        self.head = linear(in_features, edges[0] + len(cutoffs), head_bias)
        self.tail = ModuleList()
        for n in range(1, len(edges)):
            width, count = int(in_features // div_value**n), edges[n] - edges[n - 1]
            self.tail.append(
                Sequential(linear(in_features, width, False), linear(width, count, False))
            )

    def log_prob(self, input: Any) -> Any:
        head, common = log_softmax(self.head(input), -1), self.cutoffs[0]
        rare = [
            log_softmax(tail(input), -1) + ops.narrow(head, -1, common + n, common + n + 1)
            for n, tail in enumerate(self.tail)
        ]
        return ops.cat([ops.narrow(head, -1, 0, common), *rare], -1)

    def predict(self, input: Any) -> Any:
        return ops.reduction("argmax", self.log_prob(input), -1)

    def forward(self, input_: Any, target_: Any) -> Any:
        scores = self.log_prob(input_)
        output = ops.shaped("take_along", [scores, target_], scores.shape[:-1])
        return _Scored(output, -ops.reduction("mean", output))


class LinearCrossEntropyLoss(Module):
    def __init__(
        self,
        in_features: Any,
        num_classes: Any,
        out_features: Any = (),
        bias: Any = False,
        weight: Any = None,
        **_: Any,
    ) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.linear = BASIC["Linear"](in_features, math.prod(out_features) * num_classes, bias)

    def forward(self, input: Any, target: Any) -> Any:
        return FUNCTIONAL["cross_entropy"](self.linear(input), target, self.weight)


LOSSES = (
    _Loss,
    _WeightedLoss,
    AdaptiveLogSoftmaxWithLoss,
    LinearCrossEntropyLoss,
    *(type(name, (_Loss,), {"_row": row}) for name, row in _ROWS.items()),
)
