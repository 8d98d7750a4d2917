"""Runs the application on uvicorn."""

import ctypes
import gc
import logging
import platform
import signal
import sys

import uvicorn
from fastapi import FastAPI

from service.app import create_app
from service.connection import Connection
from service.logs import configure_logs
from service.settings import Settings
from service.state import open_engine

GC_ALLOCATIONS = 10_000
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def serve(settings: Settings) -> None:
    configure_logs(settings.log_level)
    _keep_freed_memory()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn sends it again once it has drained
    with open_engine(settings) as engine:  # before uvicorn sets its signal handlers, which a driver would replace
        app = create_app(settings, engine)
        gc.freeze()
        gc.set_threshold(GC_ALLOCATIONS)
        logging.getLogger("uvicorn.error").addFilter(lambda _: app.state.refusal is None)  # it needs no traceback
        try:
            _listen(app, settings)
        finally:
            if app.state.refusal:
                raise app.state.refusal


def _listen(app: FastAPI, settings: Settings) -> None:
    uvicorn.run(
        app,
        host=settings.host,
        port=settings.port,
        workers=1,
        http=Connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=settings.idle_timeout_s,
        timeout_lame_duck=settings.drain_delay_s,
        timeout_graceful_shutdown=settings.drain_s,
    )


def _keep_freed_memory() -> None:
    """glibc would give each large body back to the kernel, and pay for a page fault every 4 KiB of the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
