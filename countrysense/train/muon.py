"""Muon: momentum, made nearly orthogonal so that a matrix learns at one pace in every direction.

torch.optim.Muon computes in bfloat16, which a T4 lacks.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

ROUNDS = 3


def orthogonalise(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Push the singular values towards one another with a Newton-Schulz iteration. The result has an RMS of 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    x = x.T if tall else x
    for i in range(ROUNDS):
        gram = x @ x.T
        if i == 0:  # a tighter bound on the largest singular value than the norm above, which saves rounds
            bound = gram.float().norm().clamp(min=1e-4)
            gram, x = gram / bound, x / bound.sqrt()
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    x = (x.T if tall else x).float()
    return x * (x.numel() ** 0.5 / (x.norm() + 1e-12))


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(list(matrices), {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momentum = self.state[matrix]["momentum"].mul_(0.9).add_(matrix.grad)
            update = orthogonalise(matrix.grad.add(momentum, alpha=0.9), self.dtype)  # Nesterov
            # 0.17 is about the RMS of an AdamW update, so that one rate suits both.
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).add_(update, alpha=-0.17 * group["lr"])
