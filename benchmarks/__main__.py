"""Times Fusewire beside its peers, checks its outputs, and prints the fastest peer's time over ours.

Rows are named `group/row`. The groups:
  fusion     graphs bound by memory traffic          gigabyte   the same at 1 GB, and a copy kernel
  models     ResNets, MobileNetV2 and MiniLM         batches    ResNet-50 and MiniLM at batch 1 and 32, two precisions
  more       other kinds of model                    shapes     MatMul and Conv at random shapes
  operators  each operator alone, at three sizes     first      time to a first answer, and memory
A CPU runs fusion, models and first by default, and a GPU runs batches, gigabyte and first.
"""

import argparse
import re
import sys
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

from benchmarks import contest, first_answer, report, worker
from benchmarks.contest import OURS
from benchmarks.engines.runner import Setup
from benchmarks.workloads.catalog import catalog
from benchmarks.workloads.models import models

CPU_ROWS, GPU_ROWS = "^(fusion|models|first)/", "^(batches|gigabyte|first)/"
CPU_PEERS = {"ort": "onnxruntime", "openvino": "openvino"}
GPU_PEERS = {"eager": "torch", "graphs": "torch", "compile": "torch", "tinygrad": "tinygrad"}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--device", metavar="ID", help="an id from `fusewire devices`")
    add("--only", metavar="PATTERN", type=re.compile, help="a regular expression to look for in the rows' names")
    add("--peers", nargs="*", choices=[*CPU_PEERS, *GPU_PEERS], help="by default, those installed for the device")
    add("--seconds", type=float, default=0.5, help="how long each engine runs each row (default: %(default)s)")
    add("--random-weights", action="store_true", help="download nothing")
    add("--seed", type=int, default=0, help="draws other sizes for the shapes group")
    add("--specialise", action="store_true", help="compile ours for each row's exact shapes, as the peers are")
    add("--tune", action="store_true", help="as --specialise, and search for the fastest schedules")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--list", action="store_true", help="print the rows' names")
    mode("--profile", action="store_true", help="print the time of each of our steps")
    mode("--check", metavar="URL", help="upload the models to this server and compare answers with ONNX Runtime's")
    return parser.parse_args()


def select(names, pattern) -> list[str]:
    return [name for name in names if re.search(pattern or "", name)] or sys.exit("No row matches: see --list.")


def compare(processes: contest.Processes, arguments: argparse.Namespace, setup: Setup) -> bool:
    device, on_gpu = processes.submit(OURS, worker.call, "ours:describe", setup.device).result()
    print(device)
    setup, workloads = replace(setup, on_gpu=on_gpu), catalog(setup.random_weights, setup.seed)
    names = select([*workloads, *first_answer.ROWS], arguments.only or (GPU_ROWS if on_gpu else CPU_ROWS))
    timed = [workloads[name] for name in names if name in workloads]
    installed = [peer for peer, package in (GPU_PEERS if on_gpu else CPU_PEERS).items() if find_spec(package)]
    peers = installed if arguments.peers is None else arguments.peers

    if arguments.profile:
        for workload in timed:
            steps = processes.submit(OURS, worker.profile, workload.name, setup, arguments.seconds).result()
            report.profile(workload.name, steps)
        return True
    rows = []
    if timed:
        report.row_header(peers)
        for workload in timed:
            rows.append(contest.measure(processes, workload, peers, setup, arguments.seconds))
            report.row(rows[-1], peers)
        report.summary(rows)
    if firsts := [name for name in names if name in first_answer.ROWS]:
        first_answer.run(firsts, peers, setup)
    return not any(row.failed for row in rows)


def main() -> bool:
    arguments = parse()
    setup = Setup(
        arguments.device, False, arguments.random_weights, arguments.seed, arguments.specialise, arguments.tune
    )
    if arguments.list:
        print(*select([*catalog(setup.random_weights, setup.seed), *first_answer.ROWS], arguments.only), sep="\n")
        return True
    if arguments.check:
        from benchmarks import uploads

        known = models(setup.random_weights)
        return uploads.check(arguments.check, [known[name] for name in select(known, arguments.only)], setup.device)
    with closing(contest.Processes()) as processes:
        return compare(processes, arguments, setup)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
