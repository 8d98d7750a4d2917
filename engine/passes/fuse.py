"""Fusion: decides which tensors are stored, and which kernel computes each of the others.

Tensors are visited consumers first. Each is computed inside the kernels that read it if that is cheap enough, or
joins the first of them and is stored for the rest, or else starts a kernel of its own. Kernels run in the order of
the tensors that started them, so no choice can close a cycle.
"""

from collections import defaultdict
from dataclasses import dataclass

from engine.ir.guards import estimate
from engine.ir.index import atoms
from engine.ir.program import Program
from engine.ir.scalar import Load, Loaded, Scalar, loads, variables, walk
from engine.ir.tensor import Computed, Map, Opaque, Reduce, Tensor
from engine.passes.attention import is_score_product
from engine.passes.group import Group, Read
from engine.passes.loops import covers, find_split, visits_once
from engine.passes.nest import Nest, cost, trips
from engine.passes.product import is_tiled
from engine.passes.reductions import starves
from engine.plan import Target

_MAX_MEMBERS = 256
MAX_BUFFERS = 64
_MAX_READS = 16
MAX_PHASES = 6
"""Reductions in one kernel, each of whose loops may have to compute again what came before it."""
_FREE = 5
"""Arithmetic that hides behind a load, in additions."""
_STORE_AND_LOAD = 24
_LAUNCH = 100_000


@dataclass(frozen=True)
class Fused:
    """One kernel's work."""

    work: Nest | Opaque
    members: tuple[Tensor, ...]
    reason: str
    """Why its result is stored."""
    tiled: bool = False


@dataclass(frozen=True)
class _Chain:
    """What computing a Map would take if all the Maps before it were inlined too."""

    cost: int
    reduced: bool
    """Whether it starts from a reduction or a contraction of its own size, whose kernel could finish it for free."""


def fuse(program: Program, target: Target) -> list[Fused]:
    return _Fusion(program, target).run()


class _Fusion:
    def __init__(self, program: Program, target: Target) -> None:
        self._program = program
        self._target = target
        self._chains: dict[Tensor, _Chain] = {}
        self._readers: dict[Tensor, dict[Group, None]] = defaultdict(dict)
        self._must_store = dict.fromkeys(program.outputs.values(), "it is an output")
        self._first_use: dict[Tensor, int] = {}
        """The position of the first opaque tensor that reads each one."""
        self._folded: set[Tensor] = set()
        """Constants worth computing once, ahead of all runs: those no larger than the weights that they come from."""
        for tensor in program.tensors:
            weights = [x for x in tensor.sources if x in self._folded or not isinstance(x, Map)]
            if tensor in program.constants and any(estimate(tensor.size) <= estimate(x.size) for x in weights):
                self._folded.add(tensor)
            self._chains[tensor] = self._chain(tensor)

    def _chain(self, tensor: Tensor) -> _Chain:
        if not isinstance(tensor, Map) or tensor in self._folded:
            return _Chain(1, isinstance(tensor, Computed) and tensor not in self._program.constants)
        sources = [(load.tensor, self._chains[load.tensor]) for load in loads(tensor.body)]
        total = _cost_along_rows(tensor) + sum(chain.cost for _, chain in sources)
        return _Chain(min(total, _LAUNCH), any(chain.reduced and x.size == tensor.size for x, chain in sources))

    def run(self) -> list[Fused]:
        kernels: list[tuple[Group | Opaque, str]] = []
        for position, tensor in reversed(list(enumerate(self._program.tensors))):
            readers = sorted(self._readers.pop(tensor, ()), key=lambda group: group.position)
            if tensor.size == 0 or not (readers or tensor in self._must_store):
                continue
            if isinstance(tensor, Opaque):
                kernels.append((tensor, "it has an algorithm of its own"))
                self._must_store |= dict.fromkeys(tensor.operands, "an algorithm of its own reads it")
                self._first_use |= dict.fromkeys(tensor.operands, position)
            elif isinstance(tensor, Computed):
                hosts = self._place(tensor, readers)
                if isinstance(hosts, str):
                    group = Group(tensor, position, tiled=is_tiled(tensor, self._program.constants))
                    kernels.append((group, hosts))
                    hosts = [group]
                for group in hosts:
                    for source in tensor.sources:
                        if source in group.reads:
                            self._readers[source][group] = None
        return [
            Fused(work, (work,), reason)
            if isinstance(work, Opaque)
            else Fused(work.nest(), tuple(work.members), reason, work.tiled)
            for work, reason in reversed(kernels)
        ]

    def _place(self, tensor: Computed, readers: list[Group]) -> list[Group] | str:
        """Puts `tensor` into the groups that it returns, or says why it needs a kernel of its own."""
        if not readers or self._first_use.get(tensor, readers[0].position) < readers[0].position:
            return self._must_store[tensor]
        if tensor in self._program.boundaries:
            return "fusion is off"
        constants = self._program.constants
        if tensor in self._folded and any(group.members[0] not in constants for group in readers):
            return "it is computed once, from constants"
        if tensor not in self._must_store and self._is_cheap_to_repeat(tensor, readers):
            for group in readers:
                group.absorb(tensor, list(group.reads[tensor].values()))
            return readers
        group, store = readers[0], len(readers) > 1 or tensor in self._must_store
        tiled = is_tiled(tensor, constants)
        if refusal := self._refusal(tensor, group, store=store, tiled=tiled):
            return refusal
        (read,) = group.reads[tensor].values()
        if len(variables(read.load)) < len(read.loops):
            group.set_rows(tuple(variables(read.load)))
        group.absorb(tensor, [read], store=store, tiled=tiled or (read.score and not isinstance(tensor, Map)))
        return [group]

    def _is_cheap_to_repeat(self, tensor: Computed, readers: list[Group]) -> bool:
        """Whether computing a Map wherever it is read beats storing it."""
        reads = [(group, read) for group in readers for read in group.reads[tensor].values()]
        if not isinstance(tensor, Map) or len(reads) > _MAX_READS:
            return False
        if any(read.operand or (read.masked and _checks_indices(tensor)) for _, read in reads):
            return False
        if not all(_has_room(group, tensor) for group in readers):
            return False
        size = estimate(tensor.size)
        repeats = sum(estimate(group.evaluations(read)) for group, read in reads) - size
        chain = self._chains[tensor]
        if repeats <= 0 and (len(reads) == 1 or not chain.reduced):
            return True
        if chain.reduced:
            return False
        return chain.cost <= _FREE or chain.cost * repeats <= _STORE_AND_LOAD * size + _LAUNCH

    def _refusal(self, tensor: Computed, group: Group, *, store: bool, tiled: bool) -> str | None:
        """Why `group` can't compute each element of `tensor` just once, where it reads it."""
        if any(read.operand for read in group.reads[tensor].values()):
            return "a contraction reads it many times"
        if not _has_room(group, tensor):
            return "the next kernel has reached its size limit"
        if len(group.reads[tensor]) > 1:
            return "the next kernel reads it at several places"
        if self._chains[tensor].reduced and group.outer is None:
            while digits := find_split(_only_read(group, tensor).load.index):
                group.split(digits)
        read = _only_read(group, tensor)
        loops = tuple(variables(read.load))
        if read.masked or not (covers if store else visits_once)(read.load, loops):
            return "the next kernel does not read each element once"
        is_broadcast = len(loops) < len(read.loops)
        if read.score:
            fits = isinstance(tensor, Map) or (group.keys and is_score_product(tensor, read.load, group.keys))
            return None if fits and not (store or is_broadcast) else "attention reads it, and can't compute it"
        if isinstance(tensor, Map) and not is_broadcast:
            return None
        if not self._chains[tensor].reduced and loops != group.outer:
            return "the next kernel would compute it many times"
        if group.tiled or (tiled and (is_broadcast or group.outer is not None)):
            return "a tiled contraction shares its kernel with no other reduction"
        if group.outer not in (None, loops):
            return "the next kernel reduces other rows"
        if is_broadcast and starves(trips(loops), trips(set(read.loops) - set(loops)), self._target):
            return "its rows are too few to keep the device busy"
        return None


def _cost_along_rows(tensor: Map) -> int:
    """Leaves out arithmetic on the outer indices alone, such as a resize's weights, which is done once for a row."""
    last = variables(*tensor.axes)[-1:]
    varying: set[Scalar] = set()
    hoisted = []
    for node in walk(tensor.body):
        if isinstance(node, Load) or not (node.leaves.isdisjoint(last) and varying.isdisjoint(node.children)):
            varying.add(node)
        else:
            hoisted.append(node)
    return cost(tensor.body) - cost(*hoisted)


def _only_read(group: Group, tensor: Tensor) -> Read:
    return next(iter(group.reads[tensor].values()))


def _has_room(group: Group, tensor: Tensor) -> bool:
    added = len(group.reads[tensor])
    if isinstance(tensor, Reduce) and sum(isinstance(member, Reduce) for member in group.members) >= MAX_PHASES:
        return False
    return len(group) + added <= _MAX_MEMBERS and group.buffers + len(tensor.sources) <= MAX_BUFFERS


def _checks_indices(tensor: Map) -> bool:
    found = (atom for node in walk(tensor.body) for index in node.indices for atom in atoms(index))
    return any(isinstance(atom, Loaded) and atom.checked for atom in found)
