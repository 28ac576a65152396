"""Caffe2's layers, which declare parameters by name and add operators on named blobs to a net.

A parameter's key is `<layer name>/<param_name>`.
"""

from __future__ import annotations

from typing import Any

from ckptfix.frameworks.caffe2.layer import (
    FRAMEWORK,
    LayerModelHelper,
    ModelLayer,
    SamplingTrainableMixin,
)
from ckptfix.frameworks.caffe2.records import BlobReference, Scalar, Struct

__all__ = ["FRAMEWORK", "NAMES"]

NAMES: dict[str, Any] = {
    "caffe2.python.core.BlobReference": BlobReference,
    "caffe2.python.layer_model_helper.LayerModelHelper": LayerModelHelper,
    "caffe2.python.layers.layers.ModelLayer": ModelLayer,
    "caffe2.python.layers.sampling_trainable_mixin.SamplingTrainableMixin": SamplingTrainableMixin,
    "caffe2.python.schema.Scalar": Scalar,
    "caffe2.python.schema.Struct": Struct,
    "caffe2.python.schema.Tuple": lambda *fields: Struct(
        *((f"field_{at}", field) for at, field in enumerate(fields))
    ),
}
