"""Runs all of ONNX's node tests that are in scope: `python -m tests.conformance`."""

import argparse
import re
import sys
from collections import Counter

import onnxruntime

from engine.api import Engine, RunOptions
from tests.conformance.cases import all_cases, cases_in_scope, judge, known_failures, through, why_out_of_scope
from tests.conftest import GPU_FAMILY


def onnx_runtime(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))


def report(outcomes):
    """Prints each failure and the counts, and returns the names of the failures."""
    counts, failed = Counter(), set()
    for name, outcome in outcomes:
        counts[outcome.kind] += 1
        if outcome.kind != "passed":
            failed.add(name)
            print(f"{name}: {outcome.kind}: {outcome.detail[:200]}", flush=True)
    print(f"{counts.total()} run: {dict(counts)}")
    print(f"out of scope: {dict(Counter(filter(None, map(why_out_of_scope, all_cases()))))}")
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="an id from `fusewire devices`")
    parser.add_argument("--gpu-family", action="store_true", help="use the GPU's kernels on any device")
    parser.add_argument("--onnxruntime", action="store_true", help="run ONNX Runtime instead")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the tests with matching names")
    arguments = parser.parse_args()
    cases = [case for case in cases_in_scope() if re.search(arguments.k, case.name)]
    if arguments.onnxruntime:
        onnxruntime.set_default_logger_severity(4)
        report((case.name, judge(case, onnx_runtime, Exception)) for case in cases)
        return
    with Engine(device=arguments.device, target=GPU_FAMILY if arguments.gpu_family else None) as engine:
        failed = report((case.name, judge(case, through(engine, RunOptions()))) for case in cases)
    if unlisted := failed - known_failures().keys():
        sys.exit(f"{len(unlisted)} failures are not in known_failures.txt")


if __name__ == "__main__":
    main()
