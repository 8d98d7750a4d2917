"""Writes the operator table at the end of docs/operators.md: `python -m tests.conformance.table`."""

from pathlib import Path

from engine.ops.schema import OLDEST_OPSET, listing

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARK = "<!-- Generated from the registry by `python -m tests.conformance.table`. -->\n"


def _formals(formals):
    names = [f"{x['name']}..." if x["variadic"] else f"[{x['name']}]" if x["optional"] else x["name"] for x in formals]
    return ", ".join(names)


def _attribute(name, attribute):
    default = attribute["default"]
    if default is None:
        return name if attribute["required"] else f"[{name}]"
    return f"{name}={default:g}" if isinstance(default, float) else f"{name}={default}"


def _row(operator):
    attributes = ", ".join(_attribute(*item) for item in operator["attributes"].items())
    cells = [operator["name"], _formals(operator["inputs"]), _formals(operator["outputs"]), attributes]
    name, *rest = [f"`{cell}`" if cell else "" for cell in cells]
    return f"| {name} | {max(operator['since_opset'], OLDEST_OPSET)} | {' | '.join(rest)} |\n"


def page():
    header = "\n| Operator | From opset | Inputs | Outputs | Attributes |\n|---|---|---|---|---|\n"
    return PAGE.read_text().partition(MARK)[0] + MARK + header + "".join(map(_row, listing()))


if __name__ == "__main__":
    PAGE.write_text(page())
