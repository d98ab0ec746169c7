"""Muon (Jordan et al., 2024): momentum, with each matrix's update made orthogonal.

torch's own takes neither convolution kernels nor a learning rate held on the device.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.Optimizer):
    def __init__(
        self, weights: Iterable[Tensor], rate: Tensor, decay: float, precision: torch.dtype
    ) -> None:
        # Matrices of one shape are orthogonalised together.
        by_shape = defaultdict(list)
        for matrix in weights:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {})
        self._rate, self._decay, self._precision = rate, decay, precision

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([matrix.grad for matrix in weights])
            state = self.state[weights[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 0.07)
            updates = self._orthogonal(gradients.lerp_(momentum, 0.93).flatten(2))
            stacked = torch.stack(weights)
            stacked -= self._rate * (updates.reshape(stacked.shape) + self._decay * stacked)
            torch._foreach_copy_(weights, stacked.unbind())

    def _orthogonal(self, matrices: Tensor) -> Tensor:
        rows, columns = matrices.shape[1:]
        if rows > columns:
            return self._orthogonal(matrices.mT).mT * (rows / columns) ** 0.5
        a, b, c = NEWTON_SCHULZ
        x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-9)).to(self._precision)
        for _ in range(NEWTON_SCHULZ_STEPS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x
