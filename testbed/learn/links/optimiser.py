"""The optimiser of every training loop.

The update is torch's own. Only the class around it is ours, because making any `torch.optim` optimiser imports torch's
compiler. docs/architecture.md gives what that costs.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """torch's Adam through its functional form.

    Each of `groups` is a set of parameters with a learning rate of its own.
    """

    def __init__(self, *groups: Iterable[Tensor], beta2: float = 0.999) -> None:
        self._beta2 = beta2
        self._groups = [{parameter: _fresh_state(parameter) for parameter in group} for group in groups]

    def descend(self, loss: Tensor, *learning_rates: float) -> None:
        """Take one step down the scalar `loss`. Parameters that it does not depend on stay as they are."""
        for group in self._groups:
            for parameter in group:
                parameter.grad = None
        loss.backward()
        for group, learning_rate in zip(self._groups, learning_rates, strict=True):
            rows = [(tensor, tensor.grad, *state) for tensor, state in group.items() if tensor.grad is not None]
            if rows:
                self._step(*map(list, zip(*rows, strict=True)), learning_rate=learning_rate)

    @torch.no_grad()
    def _step(self, *columns: list[Tensor], learning_rate: float) -> None:
        parameters, gradients, means, squares, steps = columns
        adam(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self._beta2,
            lr=learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


def _fresh_state(parameter: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The running mean of the gradient and of its square, and the count of steps."""
    steps = torch.zeros((), dtype=torch.float32, device=parameter.device)
    return torch.zeros_like(parameter), torch.zeros_like(parameter), steps
