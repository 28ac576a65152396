"""What verifying needs of each framework. None is imported here: the user's code has done that."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

# The attributes in which built-in layers keep the size of what they take, by what that is.
_TABLE_SIZES = ("num_embeddings", "vocab_size", "_num_embeddings")
_WIDTHS = ("in_features", "in_channels", "_in_channels", "input_size", "embed_dim", "num_features")


class Runtime:
    """A model in evaluation mode. The methods here are PyTorch's, which Paddle mostly shares."""

    name, base_class = "torch", "Module"

    def __init__(self, library: Any, model: Any) -> None:
        self.library, self.model = library, model
        self.prepare()

    def prepare(self) -> None:
        self.model.cpu().eval()
        for tensor in (*self.model.parameters(), *self.model.buffers()):
            if tensor.is_floating_point() and tensor.element_size() < 4:
                tensor.data = tensor.data.float()

    @property
    def forward(self) -> Any:
        return self.model.forward

    def tensors(self) -> dict[str, Any]:
        state = self.model.state_dict(keep_vars=True)
        return {key: value for key, value in state.items() if self.is_tensor(value)}

    def parameters(self) -> Iterable[Any]:
        return list(self.model.parameters())

    def layers(self) -> Iterable[tuple[str, Any]]:
        return list(self.model.named_modules())

    def has_weights(self, layer: Any) -> bool:
        return any(True for each in (layer.parameters(), layer.buffers()) for _ in each)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.library.Tensor)

    def tensor(self, array: Any) -> Any:
        return self.library.from_numpy(array)

    def array(self, tensor: Any) -> Any:
        tensor = tensor.detach().cpu()
        return (tensor.float() if tensor.dtype == self.library.bfloat16 else tensor).numpy()

    def assign(self, tensor: Any, array: Any) -> None:
        tensor.detach().copy_(self.tensor(array))

    def call(self, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        with self.library.no_grad():
            return self.model(*arguments, **keywords)

    def watch(self, layer: Any, before: Callable[..., None], after: Callable[..., None]) -> Any:
        return layer.register_forward_pre_hook(before), layer.register_forward_hook(after)

    def weighted_layers(self) -> Iterator[tuple[str, Any]]:
        return ((path, layer) for path, layer in self.layers() if self.has_weights(layer))

    def input_hints(self) -> list[tuple[str | int, int]]:
        """What each layer takes: a "table"'s indices, a "width", or channels over so many axes."""
        hints: list[tuple[str | int, int]] = []
        for _, layer in self.layers():
            names = " ".join(each.__name__ for each in type(layer).__mro__)
            axes = re.search(r"(?:Conv|Norm)\w*([123])[dD]", names)
            for attribute in (*_TABLE_SIZES, *_WIDTHS):
                size = getattr(layer, attribute, None)
                if type(size) is int and size > 0 and self.name in type(layer).__module__:
                    kind = "table" if attribute in _TABLE_SIZES else "width"
                    hints.append((int(axes[1]) if axes else kind, size))
                    break
        # Bare matrices, and Paddle's Linear, have only their shapes to go by.
        return hints + [("width", n) for each in self.tensors().values() for n in each.shape if n]


class Paddle(Runtime):
    name, base_class = "paddle", "Layer"

    def prepare(self) -> None:
        self.model.eval()

    def tensors(self) -> dict[str, Any]:
        return dict(self.model.state_dict())

    def layers(self) -> Iterable[tuple[str, Any]]:
        return list(self.model.named_sublayers(include_self=True))

    def tensor(self, array: Any) -> Any:
        return self.library.to_tensor(array)

    def assign(self, tensor: Any, array: Any) -> None:
        tensor.set_value(self.tensor(array).astype(tensor.dtype))

    def array(self, tensor: Any) -> Any:
        is_brain_float = tensor.dtype == self.library.bfloat16
        return (tensor.astype("float32") if is_brain_float else tensor).numpy()

    def watch(self, layer: Any, before: Callable[..., None], after: Callable[..., None]) -> Any:
        return layer.register_forward_pre_hook(before), layer.register_forward_post_hook(after)


class MindSpore(Runtime):
    name, base_class = "mindspore", "Cell"

    def prepare(self) -> None:
        self.library.set_context(mode=self.library.PYNATIVE_MODE)  # Hooks need it.
        self.model.set_train(False)
        with suppress(SystemError):  # Beside numpy 2, the first such call of a process fails.
            self.library.ops.reshape(self.library.Tensor([0.0]), (-1, 1))

    @property
    def forward(self) -> Any:
        return self.model.construct

    def tensors(self) -> dict[str, Any]:
        return {each.name: each for each in self.parameters()}

    def parameters(self) -> Iterable[Any]:
        return list(self.model.get_parameters())

    def layers(self) -> Iterable[tuple[str, Any]]:
        return list(self.model.cells_and_names())

    def has_weights(self, layer: Any) -> bool:
        return any(True for _ in layer.get_parameters())

    def tensor(self, array: Any) -> Any:
        return self.library.Tensor(array)

    def array(self, tensor: Any) -> Any:
        return (tensor.float() if tensor.dtype == self.library.bfloat16 else tensor).asnumpy()

    def assign(self, tensor: Any, array: Any) -> None:
        tensor.set_data(self.library.Tensor(array, tensor.dtype))

    def call(self, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        return self.model(*arguments, **keywords)


def runtime_of(model: Any) -> Runtime:
    for runtime in (Runtime, MindSpore, Paddle):
        library = sys.modules.get(runtime.name)
        if library and isinstance(model, getattr(library.nn, runtime.base_class)):
            return runtime(library, model)
    raise TypeError(f"a {type(model).__name__} is no model of PyTorch, MindSpore or Paddle")
