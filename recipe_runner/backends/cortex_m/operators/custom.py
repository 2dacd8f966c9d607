"""Call a recipe's own C kernel for an operator. recipe_runner_kernel.h is its interface."""

import hashlib
import re
from typing import NamedTuple

import numpy as np

from recipe_runner.backends.cortex_m.compiler import c_text, library
from recipe_runner.backends.cortex_m.compiler.kernel import Kernel, Site, State
from recipe_runner.backends.cortex_m.operators import checks
from recipe_runner.errors import InputError
from recipe_runner.graphs.tflite.graph import Array, Node, Tensor

_INTERFACE = "recipe_runner_kernel.h"
_TYPES = ("bool", "float32", *(f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u")))


class OwnKernel(NamedTuple):
    """As a `Lowering`, it takes the nodes of one operator, which may be a built-in one."""

    operator: str
    source: str
    state_bytes: int = 0
    scratch_bytes: int = 0

    def __call__(self, node: Node, site: Site) -> Kernel | None:
        if node.kind != self.operator:
            return None
        if not re.search(r"\bRR_KERNEL\s*\(", self.source):
            raise InputError(
                "the file does not define RR_KERNEL",
                f'Include "{_INTERFACE}" and define int RR_KERNEL(const struct rr_node *node).',
                key=f"build.kernels.{self.operator}",
            )
        digest = hashlib.sha256(self.operator.encode()).hexdigest()[:6]
        # The model's name is in the symbol, so that two models with one kernel link together.
        symbol = f"${{prefix}}_kernel_{c_text.identifier(self.operator)}_{digest}"
        constants = {"options": np.frombuffer(node.custom_options, np.uint8)}
        counts = f"{len(node.inputs)}, {len(node.outputs)}"
        lines = [
            f"extern int {symbol}(const struct rr_node *);",
            *_tensors("input", "const void", list(node.inputs), constants),
            *_tensors("output", "void", list(node.outputs), constants),
            "const struct rr_node node = {",
            f"    {counts}, inputs, outputs, input_info, output_info,",
            f"    $options, {len(node.custom_options)},",
            f"    {'scratch' if self.scratch_bytes else 0}, {'state0' if self.state_bytes else 0},",
            "};",
            f"const int status = {symbol}(&node);",
            "return status;",
        ]
        source = self.source.removeprefix("\ufeff").replace("$", "$$")
        return Kernel(
            body="\n".join(lines),
            constants=constants,
            scratch_bytes=self.scratch_bytes,
            states=(State(node, self.state_bytes),) if self.state_bytes else (),
            can_fail=True,
            declarations=f'#include "{_INTERFACE}"',
            files={
                _INTERFACE: (library.ROOT / "operators" / _INTERFACE).read_text(encoding="utf-8"),
                f"{symbol}.c": f"#define RR_KERNEL {symbol}\n#line 1\n{source}\n",
            },
            note="the recipe's own kernel",
            code_bytes=200 + 8 * self.source.count(";"),
        )


def _tensors(
    role: str, kind: str, tensors: list[Tensor | None], constants: dict[str, Array]
) -> list[str]:
    """The definitions of the pointers and descriptions. Adds the arrays that they refer to."""
    pointers, descriptions = [], []
    for index, tensor in enumerate(tensors):
        name = f"{role.removesuffix('put')}{index}"
        pointers.append(name)
        if tensor is None:
            descriptions.append("    {0},")
            continue
        scales = tensor.quantization.scales if tensor.quantization else ()
        constants[f"{name}_shape"] = np.array(tensor.shape, np.int32)
        constants[f"{name}_scales"] = np.array(scales, np.float32)
        fields = (
            f"RR_TYPE_{checks.common_type([tensor], *_TYPES).upper()}",
            *(len(tensor.shape), f"${name}_shape", tensor.size),
            *(len(scales), f"${name}_scales", tensor.zero_point),
        )
        descriptions.append(f"    {c_text.literal(fields)},")
    return [
        f"{kind} *const {role}s[] = {c_text.literal(pointers or [0])};",
        f"static const struct rr_tensor_info {role}_info[] = {{",
        *(descriptions or ["    {0},"]),
        "};",
    ]
