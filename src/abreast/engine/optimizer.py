"""Updating the weights. Whether a step is skipped is decided on the device, never read back."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from abreast.engine.recipe import Recipe

FIRST_LOSS_SCALE, STEPS_TO_DOUBLE_SCALE = 2.0**12, 2000
BETAS, SMOOTHING, EPSILON = (0.9, 0.999), 0.99, 1e-8  # PyTorch's, for Adam and RMSprop


class Optimizer:
    """PyTorch's fused updates, with clipping and, for float16, loss scaling.

    It sees only gradients that the ranks have already added up, so all scale and skip alike.
    PyTorch's optimiser classes would import its compiler, which doubles the time to start.
    """

    def __init__(self, parameters: dict[str, nn.Parameter], recipe: Recipe) -> None:
        self._named, self._recipe = parameters, recipe
        self._parameters, self._clip_norm = list(parameters.values()), recipe.clip_norm
        keys = {"sgd": [], "rmsprop": ["square_avg"]}.get(
            recipe.optimizer, ["exp_avg", "exp_avg_sq", "step"]
        )
        self._state = {
            key: {
                name: p.new_zeros((), dtype=torch.float32) if key == "step" else torch.zeros_like(p)
                for name, p in parameters.items()
            }
            for key in keys + ["momentum_buffer"] * bool(recipe.momentum)
        }
        self._by_decay: dict[float, list[str]] = {}
        for name, parameter in parameters.items():
            decays = recipe.decays_vectors or parameter.ndim >= 2
            self._by_decay.setdefault(recipe.weight_decay * decays, []).append(name)
        # The scale, and the steps since it last changed.
        self.scaling: Tensor | None = None
        if recipe.precision == "fp16":
            self.scaling = torch.tensor([FIRST_LOSS_SCALE, 0], device=self._parameters[0].device)

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, by their parameter's name and PyTorch's key."""
        found = {f"{n}.{key}": t for key, each in self._state.items() for n, t in each.items()}
        return found | ({} if self.scaling is None else {"scaling": self.scaling})

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, own in self.state().items():
            own.copy_(state[name])

    def free_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def scaled(self, loss: Tensor) -> Tensor:
        return loss if self.scaling is None else loss * self.scaling[0]

    @torch.no_grad()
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
        for decay, names in self._by_decay.items():
            self._update(names, lr, decay, skips.float())

    def _update(self, names: list[str], lr: float, decay: float, skips: Tensor) -> None:
        recipe = self._recipe
        weights: Any = [self._named[name] for name in names]
        gradients = [weight.grad for weight in weights]
        state: Any = {key: [each[name] for name in names] for key, each in self._state.items()}
        # `found_inf` is how PyTorch's GradScaler has a fused step skipped.
        common: Any = {
            "lr": lr,
            "weight_decay": decay,
            "fused": True,
            "found_inf": skips,
            "maximize": False,
        }
        if recipe.optimizer == "rmsprop":
            _rmsprop(
                weights,
                gradients,
                state,
                lr,
                decay,
                recipe.momentum,
                1 - skips.to(weights[0].dtype),
            )
        elif recipe.optimizer == "sgd":
            velocities = state.get("momentum_buffer", [None] * len(names))
            sgd(
                weights,
                gradients,
                velocities,
                momentum=recipe.momentum,
                dampening=0,
                nesterov=False,
                **common,
            )
        else:
            common |= {"beta1": BETAS[0], "beta2": BETAS[1], "eps": EPSILON, "amsgrad": False}
            common["decoupled_weight_decay"] = recipe.optimizer == "adamw"
            adam(
                weights,
                gradients,
                state["exp_avg"],
                state["exp_avg_sq"],
                [],
                state["step"],
                **common,
            )


def _next_scaling(scaling: Tensor, overflowed: Tensor) -> Tensor:
    scale, steps = scaling[0], scaling[1] + 1
    grows = steps >= STEPS_TO_DOUBLE_SCALE
    scale = torch.where(overflowed, scale / 2, torch.where(grows, scale * 2, scale))
    return torch.stack([scale.clamp(2.0**-24, 2.0**24), steps * ~(overflowed | grows)])


def _rmsprop(
    weights: list[Tensor],
    gradients: list[Tensor],
    state: dict[str, list[Tensor]],
    lr: float,
    decay: float,
    momentum: float,
    goes: Tensor,
) -> None:
    """PyTorch's, which has no fused form that can skip. `goes` [] is 1, or 0 to skip."""
    steps = torch._foreach_add(gradients, weights, alpha=decay)
    for step in steps:
        step.masked_fill_(goes == 0, 0)  # an overflow times zero would be NaN
    squares = state["square_avg"]
    torch._foreach_mul_(squares, 1 - goes * (1 - SMOOTHING))
    torch._foreach_addcmul_(squares, steps, steps, value=1 - SMOOTHING)
    torch._foreach_div_(steps, torch._foreach_add(torch._foreach_sqrt(squares), EPSILON))
    if momentum:
        torch._foreach_mul_(state["momentum_buffer"], 1 - goes * (1 - momentum))
        torch._foreach_add_(state["momentum_buffer"], steps)
        steps = torch._foreach_mul(state["momentum_buffer"], goes)
    torch._foreach_add_(weights, steps, alpha=-lr)
