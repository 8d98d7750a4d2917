"""Wraps one routine, or several that share a launch, into the text of an OpenCL kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from hashlib import sha256
from itertools import groupby

from engine.codegen.routine import Parameter, Routine
from engine.codegen.types import memory_type
from engine.ir.index import Size

_NAME = "KERNEL_NAME"
_PRAGMAS = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif"""


@dataclass(frozen=True)
class KernelSource:
    name: str
    text: str
    sizes: list[Size]
    """Its arguments after the routines' buffers and the status buffer."""


def kernel_source(routines: Sequence[Routine], operators: Sequence[str]) -> KernelSource:
    first, is_shared = routines[0], len(routines) > 1
    sizes: list[Size] = list(dict.fromkeys(symbol for routine in routines for symbol in routine.symbols))
    lines = [_PRAGMAS]
    for name, text in dict(helper for routine in routines for helper in routine.helpers).items():
        lines.append(f"#ifndef HAS_{name}\n#define HAS_{name}\n{text}\n#endif")
    body = [f"    {'' if is_shared else 'const '}int group = get_group_id(0);"]
    if local_bytes := max(routine.local_bytes for routine in routines):
        alignment = 128 if first.group_size == 1 else 1024
        body.append(f"    local char shared[{local_bytes}] __attribute__((aligned({alignment})));")
    if is_shared:
        buffers = [text for part, routine in enumerate(routines) for text in _buffers(routine, f"_{part}")]
        for number, (routine, parts) in enumerate(groupby(range(len(routines)), routines.__getitem__)):
            lines += _function(routine, f"{_NAME}_{number}")
            body += _dispatch(routine, f"{_NAME}_{number}", list(parts), sizes)
    else:
        buffers = _buffers(first)
        body.append(first.body)
    parameters = _parameters(buffers, any(routine.reports for routine in routines), len(sizes))
    attribute = f"__attribute__((reqd_work_group_size({first.group_size}, 1, 1)))"
    lines += [f"\n// {', '.join(operators) or 'a copy'}", _head(f"kernel {attribute} void {_NAME}", parameters)]
    text = "\n".join([*lines, *body, "}", ""])
    name = f"{first.title}_{sha256(text.encode()).hexdigest()[:16]}"
    return KernelSource(name, text.replace(_NAME, name), sizes)


def _buffers(routine: Routine, suffix: str = "") -> list[str]:
    """Compilers move accesses to `restrict` memory across barriers, so what work-items exchange can't be that."""
    written = "global {}*" if "CLK_GLOBAL_MEM_FENCE" in routine.body else "global {}* restrict"
    return [
        (written if p.written else "global const {}* restrict").format(memory_type(p.memory.dtype))
        + f" {p.name}{suffix}"
        for p in routine.parameters
    ]


def _parameters(buffers: list[str], reports: bool, sizes: int) -> list[str]:
    return [*buffers, *["global int* status"] * reports, *[f"const long size{position}" for position in range(sizes)]]


def _head(declarator: str, parameters: list[str]) -> str:
    return f"{declarator}(\n" + ",\n".join(f"        {parameter}" for parameter in parameters) + ") {"


def _function(routine: Routine, name: str) -> list[str]:
    parameters = _parameters(_buffers(routine), routine.reports, len(routine.symbols))
    parameters += ["const int group", *["local char* shared"] * bool(routine.local_bytes)]
    return [_head(f"\nstatic inline __attribute__((always_inline)) void {name}", parameters), routine.body, "}"]


def _dispatch(routine: Routine, name: str, parts: list[int], sizes: list[Size]) -> list[str]:
    """Gives the next work-groups to `routine`, once for each of `parts`. Adds their number to `sizes`."""
    sizes.append(routine.groups)
    each = f"(int)size{len(sizes) - 1}"

    def pointer(parameter: Parameter) -> str:
        last, *others = reversed([f"{parameter.name}_{part}" for part in parts])
        choices = zip(range(len(others) - 1, -1, -1), others)
        return reduce(lambda rest, choice: f"part == {choice[0]} ? {choice[1]} : {rest}", choices, last)

    arguments = [*map(pointer, routine.parameters), *["status"] * routine.reports]
    arguments += [f"size{sizes.index(symbol)}" for symbol in routine.symbols]
    arguments += [f"group - part * {each}", *["shared"] * bool(routine.local_bytes)]
    return [
        f"    if (group < {len(parts)} * {each}) {{",
        f"        const int part = {f'group / {each}' if len(parts) > 1 else 0};",
        f"        {name}(\n" + ",\n".join(f"            {argument}" for argument in arguments) + ");",
        "        return;",
        "    }",
        f"    group -= {len(parts)} * {each};",
    ]
