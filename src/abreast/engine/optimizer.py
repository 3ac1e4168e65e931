"""Updating the weights. Whether a step is skipped is decided on the device, never read back."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from abreast.engine.recipe import Recipe

FIRST_LOSS_SCALE, STEPS_TO_DOUBLE_SCALE = 2.0**12, 2000


class Optimizer:
    """One of PyTorch's, with clipping and, for float16, loss scaling.

    It sees only gradients that the ranks have already added up, so all scale and skip alike.
    """

    def __init__(self, parameters: list[nn.Parameter], recipe: Recipe) -> None:
        self._parameters, self._clip_norm = parameters, recipe.clip_norm
        self.inner: Any = _stock(parameters, recipe)
        # The scale, and the steps since it last changed.
        self.scaling: Tensor | None = None
        if recipe.precision == "fp16":
            self.scaling = torch.tensor([FIRST_LOSS_SCALE, 0], device=parameters[0].device)

    def state(self, names: list[str]) -> dict[str, Tensor]:
        """By the `names` of the parameters."""
        found = {} if self.scaling is None else {"scaling": self.scaling}
        for name, parameter in zip(names, self._parameters, strict=True):
            found |= {f"{name}.{key}": value for key, value in self.inner.state[parameter].items()}
        return found

    def restore(self, names: list[str], state: dict[str, Tensor]) -> None:
        parameters = dict(zip(names, self._parameters, strict=True))
        for full_name, value in state.items():
            name, _, key = full_name.rpartition(".")
            if not name:
                self.scaling = value.to(self._parameters[0].device, copy=True)
                continue
            own = parameters[name]
            # Fused steps need their state laid out in memory as the parameter is.
            kept = value.to(own.device) if key == "step" else own
            self.inner.state[own][key] = torch.empty_like(kept).copy_(value)

    def scaled(self, loss: Tensor) -> Tensor:
        return loss if self.scaling is None else loss * self.scaling[0]

    def step(self, lr: float, factor: Tensor, skips: Tensor) -> None:
        """Multiply the gradients by `factor` [], and apply them unless `skips` [] or overflow."""
        for parameter in self._parameters:
            if parameter.grad is None:  # several ranks would have summed zeros here
                parameter.grad = torch.zeros_like(parameter)
        gradients: Any = [parameter.grad for parameter in self._parameters]
        if self._clip_norm or self.scaling is not None:
            norm = nn.utils.get_total_norm(gradients)
        if self.scaling is not None:
            factor, overflowed = factor / self.scaling[0], ~norm.isfinite()
            self.scaling, skips = _next_scaling(self.scaling, overflowed), skips | overflowed
        if self._clip_norm:
            factor = factor * (self._clip_norm / (norm * factor + 1e-6)).clamp(max=1)
        if factor.device.type != "cpu" or factor != 1:
            torch._foreach_mul_(gradients, factor.to(gradients[0].dtype))
        for group in self.inner.param_groups:
            group["lr"] = lr
        self.inner.found_inf = skips.float()  # how PyTorch's GradScaler has a fused step skipped
        self.inner.step()


def _next_scaling(scaling: Tensor, overflowed: Tensor) -> Tensor:
    scale, steps = scaling[0], scaling[1] + 1
    grows = steps >= STEPS_TO_DOUBLE_SCALE
    scale = torch.where(overflowed, scale / 2, torch.where(grows, scale * 2, scale))
    return torch.stack([scale.clamp(2.0**-24, 2.0**24), steps * ~(overflowed | grows)])


def _stock(trained: list[nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [{"params": trained}]
    if not recipe.decays_vectors:
        vectors = {"params": [p for p in trained if p.ndim < 2], "weight_decay": 0.0}
        groups = [{"params": [p for p in trained if p.ndim >= 2]}, vectors]
    common: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay}
    if recipe.optimizer == "rmsprop":
        return _RMSprop(groups, common | {"momentum": recipe.momentum})
    if recipe.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, momentum=recipe.momentum, fused=True, **common)
        # If its first step were skipped, it would leave these uninitialised.
        for parameter in trained if recipe.momentum else ():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    return adam(groups, fused=True, **common)


class _RMSprop(torch.optim.Optimizer):
    """PyTorch's RMSprop with its default smoothing, which has no fused form that can skip."""

    found_inf: Tensor
    SMOOTHING, EPSILON = 0.99, 1e-8

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if parameters := group["params"]:
                self._update(parameters, group, 1 - self.found_inf.to(parameters[0].dtype))

    def _update(self, parameters: list[Tensor], group: dict[str, Any], goes: Tensor) -> None:
        gradients: Any = [parameter.grad for parameter in parameters]
        steps = torch._foreach_add(gradients, parameters, alpha=group["weight_decay"])
        for step in steps:
            step.masked_fill_(goes == 0, 0)  # an overflow times zero would be NaN
        squares = self._kept("square_avg", parameters)
        torch._foreach_mul_(squares, 1 - goes * (1 - self.SMOOTHING))
        torch._foreach_addcmul_(squares, steps, steps, value=1 - self.SMOOTHING)
        torch._foreach_div_(steps, torch._foreach_add(torch._foreach_sqrt(squares), self.EPSILON))
        if group["momentum"]:
            velocities = self._kept("momentum_buffer", parameters)
            torch._foreach_mul_(velocities, 1 - goes * (1 - group["momentum"]))
            torch._foreach_add_(velocities, steps)
            steps = torch._foreach_mul(velocities, goes)
        torch._foreach_add_(parameters, steps, alpha=-group["lr"])

    def _kept(self, name: str, parameters: list[Tensor]) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        return [self.state[parameter][name] for parameter in parameters]
