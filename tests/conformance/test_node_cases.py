"""Every node test in the interpreter, and a seeded sample in kernels."""

from random import Random

from engine.api import RunOptions
from tests.conformance.cases import cases_in_scope, judge, known_failures, through

SAMPLE = 30


def failures(engine, options, cases):
    outcomes = {case.name: judge(case, through(engine, options)) for case in cases}
    return {name: outcome for name, outcome in outcomes.items() if outcome.kind != "passed"}


def test_the_interpreter_fails_exactly_the_listed_cases(engine):
    failed = failures(engine, RunOptions(device="reference"), cases_in_scope())
    listed = known_failures()
    assert not {name: outcome for name, outcome in failed.items() if name not in listed or outcome.kind == "crashed"}
    assert not listed.keys() - failed.keys(), "these pass now: take them out of known_failures.txt"


def test_a_sample_passes_in_kernels(each_engine):
    listed = known_failures()
    sample = Random(0).sample(cases_in_scope(), SAMPLE)
    assert not failures(each_engine, RunOptions(), [case for case in sample if case.name not in listed])
