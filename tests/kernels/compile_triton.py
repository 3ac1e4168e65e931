"""Compile every variant of every Triton kernel for some architectures, with no GPU.

Launches go through Triton's own binding of arguments and stop before the driver. Prints what was
built as JSON. It must run in a process that doesn't interpret Triton.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from abreast.kernels import checking, cuda
from abreast.kernels.activation import Activation


def launch_all(dtype):
    for name, arguments in checking._cases(torch.device("cpu"), dtype, checking.ODD_WIDTH):
        checking._results(getattr(cuda, name), arguments)
    x, ids = torch.ones(4, 1, dtype=dtype), torch.arange(4)
    query = torch.ones(1, 1, dtype=torch.promote_types(dtype, torch.float32), requires_grad=True)
    cuda.attend(x, torch.arange(5), ids, query, query).sum().backward()
    cuda.activate(x, Activation(ids, relu=False, dropout=0.5, key=1))
    cuda.activate(x, Activation(ids, relu=True))
    cuda.sample(ids, ids, ids, ids, 1, 0)


def main():
    built, run, now = set(), triton.JITFunction.run, SimpleNamespace()

    def compile_only(kernel, *arguments, warmup, **settings):
        if run(kernel, *arguments, warmup=True, **settings).asm["cubin"]:
            built.add((kernel.__name__, now.architecture, str(now.dtype)))

    triton.JITFunction.run = compile_only
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: now.architecture,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", now.architecture, 32),
        )
    )
    for now.architecture in map(int, sys.argv[1:]):
        halves = [torch.float16, torch.bfloat16][: 1 + (now.architecture >= 80)]
        for now.dtype in [torch.float32, torch.float64, *halves]:
            launch_all(now.dtype)
    print(json.dumps(sorted(built)))


if __name__ == "__main__":
    main()
