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
    """Its arguments after the buffers and the status buffer."""


def kernel_source(routines: Sequence[Routine], operators: Sequence[str]) -> KernelSource:
    """Independent routines take the work-groups in turn."""
    text, first = KernelText(routines), routines[0]
    body = [f"    {'const ' * (len(routines) == 1)}int group = get_group_id(0);"]
    if local_bytes := max(routine.local_bytes for routine in routines):
        alignment = 128 if first.group_size == 1 else 1024
        body.append(f"    local char shared[{local_bytes}] __attribute__((aligned({alignment})));")
    if len(routines) == 1:
        return text.finish(first.title, operators, _buffers(first), [*body, first.body])
    body += text.dispatch(routines, "return")
    return text.finish(first.title, operators, text.buffers, body)


class KernelText:
    """Collects a kernel's functions and parameters. In a chain, one buffer may be several of its arguments."""

    def __init__(self, routines: Sequence[Routine], *, is_chain: bool = False) -> None:
        helpers = dict(helper for routine in routines for helper in routine.helpers)
        self.definitions = [_PRAGMAS, *[_once(name, text) for name, text in helpers.items()]]
        self.buffers: list[str] = []
        self._sizes: list[Size] = list(dict.fromkeys(symbol for routine in routines for symbol in routine.symbols))
        self._routines = routines
        self._is_chain = is_chain
        self._functions: dict[Routine, str] = {}
        self._calls = 0

    def size(self, size: Size) -> str:
        if isinstance(size, int):
            return str(size)
        if size not in self._sizes:
            self._sizes.append(size)
        return f"size{self._sizes.index(size)}"

    def dispatch(self, routines: Sequence[Routine], leave: str) -> list[str]:
        """Statements that call the routine whose work-group `group` is. Equal ones differ only in their buffers."""
        lines = []
        for routine, equals in groupby(routines):
            calls = range(self._calls, self._calls + len(list(equals)))
            self._calls = calls.stop
            self.buffers += [
                text for call in calls for text in _buffers(routine, f"_{call}", restrict=not self._is_chain)
            ]
            each = f"(int){self.size(routine.groups)}"
            arguments = [
                *[_chosen(parameter, calls) for parameter in routine.parameters],
                *["status"] * routine.reports,
            ]
            arguments += [
                *map(self.size, routine.symbols),
                f"group - part * {each}",
                *["shared"] * bool(routine.local_bytes),
            ]
            lines += [
                f"    if (group < {len(calls)} * {each}) {{",
                f"        const int part = {f'group / {each}' if len(calls) > 1 else 0};",
                f"        {self._function(routine)}({', '.join(arguments)});",
                f"        {leave};",
                "    }",
                f"    group -= {len(calls)} * {each};",
            ]
        return lines[:-1]

    def _function(self, routine: Routine) -> str:
        if routine not in self._functions:
            parameters = _parameters(_buffers(routine, restrict=self._is_chain), routine.reports, len(routine.symbols))
            parameters += ["const int group", *["local char* shared"] * bool(routine.local_bytes)]
            inlining = "__attribute__((noinline))" if self._is_chain else "inline __attribute__((always_inline))"
            text = f"{_head(f'static {inlining} void {_NAME}', parameters)}\n{routine.body}\n}}"
            name, text = _named(f"do_{routine.title}", text)
            self._functions[routine] = name
            self.definitions.append(_once(name, text))
        return self._functions[routine]

    def finish(self, title: str, operators: Sequence[str], buffers: list[str], body: list[str]) -> KernelSource:
        parameters = _parameters(buffers, any(routine.reports for routine in self._routines), len(self._sizes))
        attribute = f"__attribute__((reqd_work_group_size({self._routines[0].group_size}, 1, 1)))"
        if self._is_chain:  # Intel's runtime would make vector versions of each function, at four times the build time
            attribute += " __attribute__((intel_vec_len_hint(1)))"
        head = [f"\n// {', '.join(operators) or 'a copy'}", _head(f"kernel {attribute} void {_NAME}", parameters)]
        return KernelSource(*_named(title, "\n".join([*self.definitions, *head, *body, "}", ""])), self._sizes)


def _named(title: str, text: str) -> tuple[str, str]:
    name = f"{title}_{sha256(text.encode()).hexdigest()[:16]}"
    return name, text.replace(_NAME, name)


def _once(name: str, definition: str) -> str:
    """Kernels are built several to a program, and may share functions."""
    return f"#ifndef HAS_{name}\n#define HAS_{name}\n{definition}\n#endif"


def _buffers(routine: Routine, suffix: str = "", *, restrict: bool = True) -> list[str]:
    """Compilers move accesses to `restrict` memory across barriers, so what work-items exchange can't be that."""
    exchanges = "CLK_GLOBAL_MEM_FENCE" in routine.body

    def declare(parameter: Parameter) -> str:
        element = "const " * (not parameter.written) + memory_type(parameter.memory.dtype)
        qualifier = " restrict" * (restrict and not (exchanges and parameter.written))
        return f"global {element}*{qualifier} {parameter.name}{suffix}"

    return [declare(parameter) for parameter in routine.parameters]


def _chosen(parameter: Parameter, calls: range) -> str:
    """The buffer of call number `part`."""
    *others, last = [f"{parameter.name}_{call}" for call in calls]
    return reduce(lambda rest, choice: f"part == {choice[0]} ? {choice[1]} : {rest}", enumerate(others), last)


def _parameters(buffers: list[str], reports: bool, sizes: int) -> list[str]:
    return [*buffers, *["global int* status"] * reports, *[f"const long size{position}" for position in range(sizes)]]


def _head(declarator: str, parameters: list[str]) -> str:
    return f"{declarator}(\n" + ",\n".join(f"        {parameter}" for parameter in parameters) + ") {"
