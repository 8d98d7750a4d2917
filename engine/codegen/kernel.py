"""Wraps routines into the text of an OpenCL kernel."""

from collections.abc import Sequence
from hashlib import sha256

from engine.codegen.routine import Routine
from engine.codegen.types import memory_type

_NAME = "KERNEL_NAME"
_PRAGMAS = """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif"""


def _parameters(routine: Routine) -> list[str]:
    return [
        f"global {'' if parameter.written else 'const '}{memory_type(parameter.memory.dtype)}* restrict {parameter.name}"
        for parameter in routine.parameters
    ]


def kernel_source(routine: Routine, operators: Sequence[str]) -> tuple[str, str]:
    """The kernel's name and its text."""
    parameters = _parameters(routine) + ["global int* status"] * routine.reports
    parameters += [f"const long size{position}" for position in range(len(routine.symbols))]
    lines = [_PRAGMAS]
    lines += [f"#ifndef HAS_{name}\n#define HAS_{name}\n{text}\n#endif" for name, text in routine.helpers]
    lines += [
        f"\n// {', '.join(operators) or 'copy'}",
        f"kernel __attribute__((reqd_work_group_size({routine.group_size}, 1, 1))) void {_NAME}(",
        ",\n".join(f"        {parameter}" for parameter in parameters) + ") {",
        "    const int group = get_group_id(0);",
    ]
    if routine.local_bytes:
        lines.append(f"    local char shared[{routine.local_bytes}] __attribute__((aligned(128)));")
    text = "\n".join([*lines, routine.body, "}", ""])
    name = f"{routine.title}_{sha256(text.encode()).hexdigest()[:16]}"
    return name, text.replace(_NAME, name)
