"""Save random weights for a model without building it: make_checkpoint.py MODEL OUT.safetensors"""

import sys

import numpy as np
from safetensors.numpy import save_file

import ckptfix

model, path = sys.argv[1:]
random = np.random.default_rng(0)
shapes = ckptfix.diff(model, model).old.shapes
save_file({key: random.standard_normal(shape, np.float32) for key, shape in shapes.items()}, path)
