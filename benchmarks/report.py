"""Prints results as Markdown tables, a row as soon as it is measured."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.contest import OURS, Row

NAME_WIDTH, CELL_WIDTH = 42, 9


def line(name: str, *cells: str) -> None:
    print(f"| {name:<{NAME_WIDTH}} |", *(f"{cell:>{CELL_WIDTH}} |" for cell in cells), flush=True)


def header(name: str, *cells: str) -> None:
    print()
    line(name, *cells)
    line("-" * NAME_WIDTH, *["-" * (CELL_WIDTH - 1) + ":"] * len(cells))


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def row_header(peers: Sequence[str]) -> None:
    header("Workload, ms", OURS, *peers, "ratio", "GB/s", "error")


def row(measured: Row, peers: Sequence[str]) -> None:
    """A time is starred if that engine's output is past the tolerance."""
    times = [figure(measured.times.get(engine)) + "*" * measured.is_wrong(engine) for engine in [OURS, *peers]]
    if OURS not in measured.times:
        line(measured.workload.name, *times, "-", "-", "FAILED")
        return
    ratio = f"{measured.ratio:.2f}x" if measured.ratio else "-"
    error = f"{measured.errors[OURS]:.0e}" + " WRONG" * measured.failed
    line(measured.workload.name, *times, ratio, figure(measured.nbytes / measured.times[OURS] / 1e6), error)


def summary(rows: Sequence[Row]) -> None:
    groups = defaultdict(list)
    for measured in rows:
        if measured.ratio:
            groups[measured.workload.group].append(measured)
    print()
    for group, members in groups.items():
        if len(members) > 1:
            mean = geometric_mean(member.ratio for member in members)
            worst = sorted(members, key=lambda member: member.ratio)[: 1 + len(members) // 20]
            lowest = ", ".join(f"{member.workload.name.partition('/')[2]} {member.ratio:.2f}x" for member in worst)
            print(f"{group}: geometric mean {mean:.2f}x over {len(members)} rows; lowest: {lowest}")
    if failed := [measured.workload.name for measured in rows if measured.failed]:
        print("Failed or wrong:", *failed)


def profile(name: str, steps: Sequence[tuple[str, list[str], float]]) -> None:
    total = sum(ms for _, _, ms in steps)
    print(f"\n{name}: {len(steps)} steps, {total:.3f} ms")
    for position, (step, nodes, ms) in enumerate(steps):
        covered = " ".join(nodes) if len(nodes) <= 2 else f"{nodes[0]} .. {nodes[-1]} ({len(nodes)} nodes)"
        print(f"{position:4} {ms * 1e3:9.1f} us {ms / total:6.1%}  {step:<36} {covered}")
