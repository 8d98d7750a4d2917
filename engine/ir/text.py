"""The IR's text form, for tests and for reading what a pass did."""

from collections.abc import Callable

from engine.ir.index import Atom, Index, format_sum
from engine.ir.program import Program
from engine.ir.scalar import Apply, Const, Load, Loaded, Position, Reduction, Scalar, Test
from engine.ir.tensor import Computed, Input, Tensor


def format_scalar(node: Scalar, name: Callable[[Tensor], str]) -> str:
    def atom(x: Atom) -> str:
        return format_scalar(x.value, name) if isinstance(x, Loaded) else repr(x)

    def index(x: Index) -> str:
        return format_sum(x, atom)

    operands = ", ".join(format_scalar(operand, name) for operand in node.operands)
    match node:
        case Const():
            return str(node.value)
        case Position(position):
            return index(position)
        case Test(condition):
            return f"{index(condition.slack)} >= 0"
        case Load(tensor, at):
            return f"{name(tensor)}[{', '.join(map(index, at))}]"
        case Reduction(op, axes, _):
            return f"{op}<{', '.join(f'{axis} < {axis.extent}' for axis in axes)}>({operands})"
    assert isinstance(node, Apply)
    return f"{node.type if node.op == 'cast' else node.op}({operands})"


def format_program(program: Program) -> str:
    """One line a tensor, such as `t1: float32[n] = exp(x[i0])`."""
    names = {tensor: name for name, tensor in program.outputs.items()}
    lines = []
    for position, tensor in enumerate(program.tensors):
        if isinstance(tensor, Input):
            names[tensor] = tensor.name
            continue
        name = names.setdefault(tensor, f"t{position}")
        if isinstance(tensor, Computed):
            definition = format_scalar(tensor.body, names.__getitem__)
        else:
            definition = f"{type(tensor).__name__.lower()}({', '.join(names[source] for source in tensor.sources)})"
        lines.append(f"{name}: {tensor} = {definition}")
    return "\n".join(lines)
