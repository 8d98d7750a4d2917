"""Compile workers: processes whose work holds no lock of the server's, can be timed out, and may crash."""

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

from engine.errors import FusewireError, LimitExceeded
from engine.runtime.limits import past

T = TypeVar("T")

RECURSION_LIMIT = 20_000
STACK_BYTES = 256 << 20

_stack_lock = threading.Lock()


class CompileTimeout(LimitExceeded):
    pass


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
            raise LimitExceeded(f"the graph nests past the compiler's limit of {RECURSION_LIMIT:,} calls") from None


class Workers:
    """With a count of 0, calls are made in this process, where they can't be timed out."""

    def __init__(self, count: int, timeout_s: float, warm_up: Callable[[], object]) -> None:
        self.count = count
        self._timeout_s = timeout_s
        self._all = [_Worker(warm_up) for _ in range(count)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._all:
            self._idle.put(worker)

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._all]

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if not self.count:
            return deeply(function, *arguments)
        worker = self._idle.get()
        try:
            failed, result = worker.call(function, arguments, self._timeout_s)
        finally:
            self._idle.put(worker)
        if failed:
            raise result
        return cast(T, result)

    def close(self) -> None:
        for worker in self._all:
            worker.close()


class _Worker:
    def __init__(self, warm_up: Callable[[], object]) -> None:
        self._warm_up = warm_up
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

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], timeout_s: float) -> tuple[bool, Any]:
        if self.process.poll() is not None:
            self._replace()
        try:
            if self._warming:
                self._receive(max(timeout_s, 60))
                self._warming = False
            self._pipe.send((function, arguments))
            return cast(tuple[bool, Any], self._receive(timeout_s))
        except (EOFError, OSError):
            self._replace()
            raise WorkerLost("the compile worker died, and has been replaced") from None
        except (CompileTimeout, KeyboardInterrupt):
            self._replace()
            raise

    def _receive(self, timeout_s: float) -> Any:
        if not self._pipe.poll(timeout_s):
            raise CompileTimeout(past("compiling takes too many seconds", "compile_s", timeout_s))
        return self._pipe.recv()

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
