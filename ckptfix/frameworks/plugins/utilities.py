"""Stand-ins for the few names of general libraries that model code leans on."""

from __future__ import annotations

import re
from typing import Any

from ckptfix import frameworks
from ckptfix.frameworks.plugins.stubs import Inert, always, nothing, unchanged


class Version(tuple[int, ...]):
    def __new__(cls, text: Any) -> Version:
        numbers = re.findall(r"\d+", str(text).partition("+")[0])[:3]
        return super().__new__(cls, map(int, [*numbers, 0, 0, 0][:3]))

    major = property(lambda self: self[0])
    minor = property(lambda self: self[1])
    release = property(tuple)
    base_version = property(lambda self: ".".join(map(str, self)))

    def __str__(self) -> str:
        return str(self.base_version)


class Hyperparameters(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


_Module: Any = frameworks.names("torch")["torch.nn.Module"]


class LightningModule(_Module):  # type: ignore[misc]
    """A module whose `hparams` are its constructor's arguments."""

    log = log_dict = save_hyperparameters = nothing

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        import inspect

        self = super().__new__(cls)
        bound = inspect.signature(cls.__init__).bind_partial(self, *args, **kwargs)
        bound.apply_defaults()
        given = Hyperparameters(list(bound.arguments.items())[1:], **kwargs)
        for value in list(given.values()):
            given.update(value if type(value) is dict else {})
        vars(self)["hparams"] = given
        return self


NAMES: dict[str, Any] = {
    "packaging.version.parse": Version,
    "packaging.version.Version": Version,
    "huggingface_hub.dataclasses.strict": unchanged,
    "huggingface_hub.dataclasses.as_validated_field": always(lambda default=None, **_: default),
    "huggingface_hub.utils.validate_hf_hub_args": unchanged,
    "huggingface_hub.PyTorchModelHubMixin": Inert,
    **{
        f"{package}.LightningModule": LightningModule
        for package in ("lightning", "lightning.pytorch", "pytorch_lightning")
    },
}
