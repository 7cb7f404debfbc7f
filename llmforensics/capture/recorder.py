"""Decides which calls to keep and writes them. Whatever goes wrong in here is logged and counted, never raised."""

import logging
import os
import random
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from types import TracebackType

from msgspec.structs import replace

from llmforensics.capture.store import Store
from llmforensics.diagnosis import Diagnosis, diagnose
from llmforensics.facts.model import RequestFacts
from llmforensics.privacy.credentials import drop_credentials
from llmforensics.privacy.hashing import Hasher
from llmforensics.privacy.reduce import check_level
from llmforensics.trace import ContentLevel, Labels, Trace
from llmforensics.tracefile.saving import trace_line, unfinished_line

log = logging.getLogger("llmforensics")
_DICE = random.SystemRandom()  # the caller's own random sequence is not ours to advance


class Recorder:
    """Where and how calls are recorded; docs/recording.md explains the settings.

    `counts` holds how many calls were `kept` and `sampled_out`, and the number of `errors`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        content: ContentLevel = "masked",
        sample: float = 1.0,
        hop: str | None = None,
        entry_point: str | None = None,
        tags: Mapping[str, object] | None = None,
        send_trace_id: bool = False,
        max_bytes: int = 16 * 2**20,
        rotate_bytes: int = 64 * 2**20,
        expire_days: float | None = None,
        on_call: Callable[[Diagnosis], object] | None = None,
    ) -> None:
        check_level(content)
        if not 0 <= sample <= 1:
            raise ValueError(f"sample is the share of healthy calls to keep, from 0 to 1, not {sample}")
        if not (max_bytes > 0 and rotate_bytes > 0 and (expire_days is None or expire_days > 0)):
            raise ValueError("max_bytes, rotate_bytes and expire_days must be above 0")
        self.content: ContentLevel = content
        self.sample, self.send_trace_id, self.max_bytes, self.on_call = sample, send_trace_id, max_bytes, on_call
        self.labels = Labels(
            hop=hop, entry_point=entry_point, tags={str(key): str(value) for key, value in (tags or {}).items()}
        )
        self.store = Store(Path(folder).expanduser().absolute(), rotate_bytes=rotate_bytes, expire_days=expire_days)
        self.counts: Counter[str] = Counter(kept=0, sampled_out=0, errors=0)
        self.stopping = False  # calls that end from now on were cut by us
        self.shield = _Shield(self)
        self._hasher = Hasher(for_writing=True)
        self._counting = threading.RLock()

    def note_unfinished(self, name: str, trace: Trace, request: RequestFacts) -> None:
        with self.shield:
            self.store.note_unfinished(
                name, unfinished_line(drop_credentials(trace), request, self.content, self._hasher)
            )

    def finish(self, name: str, trace: Trace, *, always_keep: bool) -> None:
        with self.shield:
            d = diagnose(drop_credentials(trace))
            rate = self.sample if d.verdict == "ok" and not always_keep else 1.0
            keep = rate == 1 or _DICE.random() < rate
            if keep:
                d.trace = replace(d.trace, labels=replace(d.trace.labels, sample_rate=rate))
                with self.shield:
                    self.store.append(trace_line(d, self.content, self._hasher))
                    self.count("kept")
            else:
                self.count("sampled_out")
            if self.on_call:
                self.on_call(d)
        with self.shield:
            self.store.forget_unfinished(name)

    def count(self, outcome: str) -> int:
        with self._counting:
            self.counts[outcome] += 1
            return self.counts[outcome]


class _Shield:
    """A `with` block whose errors do not reach the caller."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        errors = self.recorder.count("errors")
        if errors.bit_count() == 1:  # a full disk must not flood the log: the 1st, 2nd, 4th, 8th...
            # Only an OSError's words are sure to hold no text of the call.
            log.warning(
                "could not record a call (%d errors so far): %s",
                errors,
                error if isinstance(error, OSError) else type(error).__name__,
            )
        return True
