"""Keeps compiled programs from one run to the next, and compiling out of timings."""

import contextlib
import os
import platform
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from credax._core.hashing import json_digest

_WORTH_KEEPING = 0.02  # Seconds of compiling. The engine has many small programs.


def keep_compiled_programs(cache: Path) -> None:
    """Turns JAX's persistent cache on, unless the user has, or it is unsafe."""
    # Under JAX 0.12.1, two processes hang on resuming with it.
    if (
        jax.config.values["jax_compilation_cache_dir"] is not None
        or jax.process_count() > 1
    ):
        return
    folder = cache / "compiled" / _processor()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return
    # Whoever can write there can have this process run their code.
    status = folder.stat()
    if not status.st_mode & 0o022 and status.st_uid == os.getuid():
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING)
        compilation_cache.reset_cache()


def _processor() -> str:
    """Machines may share a home folder, but not the instructions that they know."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    features = re.findall(r"^(?:flags|Features)\s*:(.*)", text, re.MULTILINE)[:1]
    return json_digest([platform.machine(), platform.processor(), features])[:12]


class Stopwatch:
    """Times work without its compiling, which only a method's first run pays."""

    def __init__(self) -> None:
        self.seconds = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        spans: list[tuple[float, float]] = []

        def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
            if event.startswith("/jax/core/compile/"):
                spans.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(note)
        free_from = time.time()  # JAX's clock.
        try:
            yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(note)
        now = time.time()
        for start, end in [*sorted(spans), (now, now)]:  # They nest and overlap.
            self.seconds += max(start - free_from, 0)
            free_from = max(free_from, end)
