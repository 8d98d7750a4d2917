"""Runs the cases on the only device that Oclgrind shows: `oclgrind --data-races python -m tests.gpu.simulated`."""

from engine.api import Engine
from engine.runtime import programs
from tests.gpu.cases import ATTENTIONS, CORE_PRODUCTS, NARROW, PORTABLE, PORTABLE_PRODUCTS, ROWS, TWINS, WIDE

if __name__ == "__main__":
    programs.CHUNK_CHARACTERS = 1 << 30  # Oclgrind crashes if it builds in two threads at once
    with Engine(device="oclgrind-cpu", target=PORTABLE) as engine:
        for case in [*ROWS.values(), *PORTABLE_PRODUCTS.values()]:
            case.check(engine)
    with Engine(device="oclgrind-cpu", target=TWINS) as engine:
        for name in ("ragged", "float16"):
            for tile in (NARROW, WIDE):
                CORE_PRODUCTS[name].check(engine, tile)
        for name in ("a row with no key", "float16"):
            ATTENTIONS[name].check(engine)
    print("all cases ran")
