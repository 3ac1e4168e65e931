"""A linear layer on the kernels' matrix product."""

from torch import Tensor, nn

from abreast import kernels


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return kernels.linear(input, self.weight, self.bias)
