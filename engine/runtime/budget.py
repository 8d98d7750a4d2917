"""Refuses work that is past a limit before any of it starts, since a running kernel can't be stopped."""

from collections.abc import Mapping
from dataclasses import dataclass

from engine.errors import LimitExceeded
from engine.plan import Plan
from engine.runtime.device import Device
from engine.runtime.limits import Limits, past
from engine.runtime.schedule import Schedule


@dataclass(frozen=True)
class Budget:
    limits: Limits
    device: Device

    def check(self, nbytes: int, operations: int, work: str = "the run") -> None:
        for needed, unit, setting, limit in (
            (nbytes, "bytes", "run_bytes", self.limits.run_bytes),
            (nbytes, "bytes", "memory_bytes", self.device.memory_bytes),
            (operations, "operations", "run_operations", self.limits.run_operations),
        ):
            if needed > limit:
                amount = f"{needed:,}" if needed.bit_length() <= 128 else f"over 2^{needed.bit_length() - 1}"
                raise LimitExceeded(past(f"{work} takes {amount} {unit}", setting, limit))

    def schedule(self, plan: Plan, sizes: Mapping[str, int]) -> Schedule:
        """A run's schedule, if it is within the limits."""
        schedule = Schedule(plan, plan.steps, sizes)
        self.check(schedule.bytes_in("input", "output"), schedule.operations)
        return schedule

    def check_setup(self, plan: Plan) -> None:
        schedule = Schedule(plan, plan.setup, {})
        self.check(schedule.bytes_in("prepared"), schedule.operations, "preparing the constants")
