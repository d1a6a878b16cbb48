"""The optimizers that the service can step."""

from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from ._served import Served


class SGD(Served, torch.optim.SGD):
    """torch.optim.SGD on a service."""

    _kind = "sgd"


class Adam(Served, torch.optim.Adam):
    """torch.optim.Adam on a service."""

    _kind = "adam"


class AdamW(Served, torch.optim.AdamW):
    """torch.optim.AdamW on a service."""

    _kind = "adamw"


class NAdam(Served, torch.optim.NAdam):
    """torch.optim.NAdam on a service."""

    _kind = "nadam"


class Muon(Served, torch.optim.Muon):
    """torch.optim.Muon on a service."""

    _kind = "muon"


class _AdafactorArguments(torch.optim.Optimizer):
    """Those of transformers.Adafactor, which need not be installed."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | None = None,
        eps: tuple[float, float] = (1e-30, 1e-3),
        clip_threshold: float = 1.0,
        decay_rate: float = -0.8,
        beta1: float | None = None,
        weight_decay: float = 0.0,
        scale_parameter: bool = True,
        relative_step: bool = True,
        warmup_init: bool = False,
    ) -> None:
        if lr is not None and relative_step:
            raise ValueError("lr needs relative_step=False")
        defaults = {
            "lr": lr,
            "eps": eps,
            "clip_threshold": clip_threshold,
            "decay_rate": decay_rate,
            "beta1": beta1,
            "weight_decay": weight_decay,
            "scale_parameter": scale_parameter,
            "relative_step": relative_step,
            "warmup_init": warmup_init,
        }
        super().__init__(params, defaults)


class Adafactor(Served, _AdafactorArguments):
    """transformers.Adafactor on a service."""

    _kind = "adafactor"

    @staticmethod
    def _get_lr(group: dict[str, Any], entry: dict[str, Any]) -> Any:
        """For transformers' AdafactorSchedule, which only reports the rate."""
        from transformers.optimization import Adafactor

        return Adafactor._get_lr(group, entry)  # type: ignore[no-untyped-call]
