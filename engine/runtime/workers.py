"""Compile workers: processes whose work holds no lock of the server's, can be timed out, and may crash."""

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

from engine.errors import FusewireError, LimitExceeded
from engine.runtime import host
from engine.runtime.limits import Limits, past

T = TypeVar("T")

RECURSION_LIMIT = 20_000
STACK_BYTES = 256 << 20
WARMING_S = 60
_WATCH_S = 0.02
"""How often a busy worker's memory is looked at."""

_stack_lock = threading.Lock()


class CompileLimit(LimitExceeded):
    """Compiling took too much time or memory."""


@dataclass
class _Allowance:
    left_s: float


_allowance: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


class WorkerLost(FusewireError):
    code = "overloaded"


def deeply(function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function with the depth of recursion that the compiler needs, and a stack to match."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    with ThreadPoolExecutor(1, "compile") as thread:
        with _stack_lock:
            usual = threading.stack_size(STACK_BYTES)
            try:
                future = thread.submit(function, *arguments)
            finally:
                threading.stack_size(usual)
        try:
            return future.result()
        except RecursionError:
            raise LimitExceeded("the graph nests past the compiler's limit on recursion") from None


class Workers:
    """With a count of 0, calls are made in this process, where one that has begun can't be stopped."""

    def __init__(self, count: int, limits: Limits, warm_up: Callable[[], object]) -> None:
        self.count = count
        self._limits = limits
        self._all = [_Worker(warm_up, limits) for _ in range(count)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._all:
            self._idle.put(worker)

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._all]

    @contextmanager
    def allowance(self) -> Iterator[None]:
        """The calls in this context share one limit on compile time. Waiting for a worker doesn't count."""
        token = _allowance.set(_allowance.get() or _Allowance(self._limits.compile_s))
        try:
            yield
        finally:
            _allowance.reset(token)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        allowance = _allowance.get() or _Allowance(self._limits.compile_s)
        if allowance.left_s <= 0:
            raise _too_slow(self._limits)
        if not self.count:
            with _spending(allowance):
                return deeply(function, *arguments)
        worker = self._idle.get()
        try:
            failed, result = worker.call(function, arguments, allowance)
        finally:
            self._idle.put(worker)
        if failed:
            raise result
        return cast(T, result)

    def close(self) -> None:
        for worker in self._all:
            worker.close()


def _too_slow(limits: Limits) -> CompileLimit:
    return CompileLimit(past("compiling takes too many seconds", "compile_s", limits.compile_s))


@contextmanager
def _spending(allowance: _Allowance) -> Iterator[None]:
    started = time.monotonic()
    try:
        yield
    finally:
        allowance.left_s -= time.monotonic() - started


class _Worker:
    def __init__(self, warm_up: Callable[[], object], limits: Limits) -> None:
        self._warm_up = warm_up
        self._limits = limits
        self._closed = False
        self._start()

    def _start(self) -> None:
        """A forked process would hang in drivers, and one from multiprocessing would run the main script again."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        self._pipe = Connection(ours.detach())
        self._pipe.send(self._warm_up)
        self._warming = True

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], allowance: _Allowance) -> tuple[bool, Any]:
        if self.process.poll() is not None:
            self._replace()
        try:
            if self._warming:
                with self._watched(max(self._limits.compile_s, WARMING_S)):
                    self._pipe.recv()
                self._warming = False
            with _spending(allowance), self._watched(allowance.left_s):
                self._pipe.send((function, arguments))
                return cast(tuple[bool, Any], self._pipe.recv())
        except (EOFError, OSError):
            self._replace()
            raise WorkerLost("the compile worker died, and has been replaced") from None
        except (CompileLimit, KeyboardInterrupt):
            self._replace()
            raise

    @contextmanager
    def _watched(self, timeout_s: float) -> Iterator[None]:
        """Kills the worker when it passes a limit, which ends any wait on its pipe, to send or to receive."""
        deadline, finished = time.monotonic() + timeout_s, threading.Event()
        faults: list[CompileLimit] = []

        def watch() -> None:
            while not (faults or finished.wait(_WATCH_S)):
                if time.monotonic() > deadline:
                    faults.append(_too_slow(self._limits))
                elif host.private_bytes(self.process.pid) > (most := self._limits.compile_bytes):
                    faults.append(CompileLimit(past("compiling takes too many bytes", "compile_bytes", most)))
            if faults:
                self.process.kill()

        watcher = threading.Thread(target=watch, name="worker-watch", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
            if faults:
                raise faults[0] from None

    def _replace(self) -> None:
        self._stop()
        if not self._closed:
            self._start()

    def _stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self._closed = True
        self._stop()


def serve(descriptor: int) -> None:
    """A worker's life, which ends when its parent closes the pipe or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the whole group, while the server drains
    os.nice(5)
    pipe = Connection(descriptor)
    try:
        pipe.recv()()
        pipe.send(None)
        while True:
            pipe.send(_outcome(*pipe.recv()))
    except (EOFError, OSError):
        pass


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[bool, Any]:
    try:
        return False, deeply(function, *arguments)
    except FusewireError as error:
        return True, error
    except Exception as error:
        portable = error if type(error).__module__ == "builtins" else RuntimeError(str(error))
        portable.add_note(f"In a compile worker:\n{traceback.format_exc()}")
        return True, portable
