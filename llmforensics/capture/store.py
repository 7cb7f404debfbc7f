"""The folder that a recorder writes to. Each process has files of its own, so no lock is shared between them."""

import os
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
_LONGEST_FILE_SECONDS = 3600  # so that expiry can take old calls without waiting for a file to fill
_OWN_FILES = ("calls-????????T??????Z-*.jsonl", "unfinished-" + "[0-9a-f]" * 32 + ".jsonl")


class Store:
    def __init__(self, folder: Path, *, rotate_bytes: int, expire_days: float | None) -> None:
        self.folder, self.rotate_bytes, self.expire_days = folder, rotate_bytes, expire_days
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # a response that is garbage-collected may finish inside another's write
        self._path: Path | None = None
        self._pid, self._size, self._opened = os.getpid(), 0, 0.0

    def append(self, line: bytes) -> None:
        if self._pid != os.getpid():  # a forked child, whose copy of the lock may be held for ever
            self._start_afresh()
        with self._lock:
            if (
                self._path is None
                or self._size >= self.rotate_bytes
                or time.monotonic() - self._opened > _LONGEST_FILE_SECONDS
            ):
                self._expire()
                name = (
                    f"calls-{datetime.now(UTC):%Y%m%dT%H%M%S}Z-{time.time_ns() % 10**9:09}-{os.urandom(4).hex()}.jsonl"
                )
                self._path, self._size, self._opened = self.folder / name, 0, time.monotonic()
            path, self._path = self._path, None  # after a failed write, start afresh: a torn line stays the last
            self._write(path, line)
            self._path, self._size = path, self._size + len(line)

    def note_unfinished(self, name: str, line: bytes) -> None:
        """Keep what is known of a call in flight, in case this process dies. A later line replaces an earlier."""
        self._write(self.folder / f"unfinished-{name}.jsonl", line)

    def forget_unfinished(self, name: str) -> None:
        (self.folder / f"unfinished-{name}.jsonl").unlink(missing_ok=True)

    def _write(self, path: Path, data: bytes) -> None:
        try:
            descriptor = os.open(path, _APPEND, 0o600)
        except FileNotFoundError:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(path, _APPEND, 0o600)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)

    def _expire(self) -> None:
        if self.expire_days is None:
            return
        for path in (path for pattern in _OWN_FILES for path in self.folder.glob(pattern)):
            with suppress(FileNotFoundError):  # another process got there first
                if time.time() - path.stat().st_mtime > self.expire_days * 86400:
                    path.unlink()
