"""The optimiser of the CPU recipes, which have few steps to spend."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # coefficients of Jordan et al., "Muon", 2024


def _orthogonalised(matrix: Tensor) -> Tensor:
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class ConvMuon(torch.optim.AdamW):
    """Muon for convolution kernels, AdamW for the rest.

    PyTorch's own Muon takes matrices only and works in bfloat16, which most CPUs emulate.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        kernels: list[nn.Parameter] = []
        others: list[nn.Parameter] = []
        for parameter in parameters:
            is_kernel = parameter.ndim > 2 and min(parameter.shape[:2]) >= 8
            (kernels if is_kernel else others).append(parameter)
        groups: list[dict[str, Any]] = [{"params": kernels}, {"params": others, "weight_decay": 0}]
        super().__init__(groups, lr=lr, betas=(MOMENTUM, 0.99), weight_decay=weight_decay)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            velocity = self.state[kernel].setdefault("velocity", torch.zeros_like(kernel))
            self.state[kernel].setdefault("step", torch.zeros(()))  # AdamW expects one on resuming
            update = kernel.grad.lerp(velocity.lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).flatten(
                1
            )
            size = 0.2 * max(update.shape) ** 0.5  # gives steps as long as AdamW's
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(_orthogonalised(update).view(kernel.shape), alpha=group["lr"] * size)
            kernel.grad = None
        super().step()
