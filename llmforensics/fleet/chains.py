"""From exchanges to logical calls. Retries, redirects, copies and the same call at several hops count once."""

from datetime import datetime

import numpy as np
import pandas as pd

from llmforensics.checks.finding import count
from llmforensics.fleet.exchanges import Array, Exchanges, NoCallsError, repeated

RESEND_SECONDS = 60  # the same request, this soon after a failure and any Retry-After, is a retry


class Fleet:
    """The logical calls in order of time, undated ones last. Its arrays have one item a call, unless they say so."""

    def __init__(self, rows: Exchanges, since: datetime | None = None, until: datetime | None = None) -> None:
        self.rows = rows
        self.notes: list[str] = []
        self.distinct = np.ones(len(rows), bool)  # by row: in the time range, and not a copy
        if since:
            self.distinct &= rows["started"] >= since.timestamp()
        if until:
            self.distinct &= rows["started"] <= until.timestamp()
        self.is_attempt = self._count_once() & ~rows["followed"]  # by row
        if not self.is_attempt.any():
            raise NoCallsError("there is no LLM call to summarise" + " in that time" * bool(since or until))
        chains = _chains(rows, self.is_attempt)
        is_retry = chains["chain"].duplicated().to_numpy()
        starts = self.is_attempt.copy()
        starts[chains.index[is_retry]] = False
        first = np.flatnonzero(starts)
        self.first: Array = first[np.argsort(rows["started"][first], kind="stable")]  # the row of the first attempt
        self.started: Array = rows["started"][self.first]
        self.dated = int(np.count_nonzero(~np.isnan(self.started)))
        self.weight: Array = rows.weight[self.first]

        call_of_row = np.empty(len(rows), np.intp)
        call_of_row[self.first] = np.arange(len(self.first))
        members = chains.index.to_numpy()
        call = call_of_row[members[~is_retry]][np.cumsum(~is_retry) - 1]
        # One row a retry: its call, its row, and the row of the attempt before it.
        self.retries = pd.DataFrame({"call": call, "row": members, "before": np.roll(members, 1)})[is_retry]
        self.attempts: Array = np.bincount(call[is_retry], minlength=len(self.first)) + 1
        self.last: Array = self.first.copy()  # the row whose outcome the user saw
        final = self.retries.drop_duplicates("call", keep="last")
        self.last[final["call"]] = final["row"]
        self.cancelled: Array = rows.cancelled[self.last]
        self.unknown: Array = rows.labels("verdict").among(("unknown",))[self.last]
        self.judged: Array = ~self.cancelled & ~self.unknown

    def __len__(self) -> int:
        return len(self.first)

    def _count_once(self) -> Array:
        """Strike copies from `distinct`, and return the rows that are also nearest to the client."""
        rows = self.rows
        shared = np.flatnonzero(repeated(rows["trace_key"]) & self.distinct)
        hops = rows.labels("hop")
        twins = pd.DataFrame(
            {name: rows[name][shared] for name in ("trace_key", "started", "total", "request_key", "attempt")}, shared
        ).assign(hop=hops.codes[shared])
        outdated_note = twins.duplicated(["trace_key", "hop", "started"], keep=False) & twins["total"].isna()
        outdated_note &= rows.labels("verdict").at(shared).among(("unknown",))
        outdated_note &= twins.groupby("trace_key")["total"].transform("count") > 0
        copies = twins.duplicated() | outdated_note
        self.distinct[twins.index[copies]] = False
        if copies.any():
            self.notes.append(f"Left out {count(int(copies.sum()), 'duplicate trace')}.")

        # The hop that waited longest is nearest to the client.
        twins = twins[~copies].sort_values("total", ascending=False, kind="stable")
        twins["outer"] = twins.groupby("trace_key")["hop"].transform("first")
        inner = twins[twins["hop"] != twins["outer"]]
        once = self.distinct.copy()
        once[inner.index] = False
        if len(inner):
            self.notes.append("A call that was recorded at several hops counts at the one nearest to the client.")
            hop, outer = inner[["hop", "outer"]].value_counts().index[0]
            # Sampling dropped the twins of most healthy calls, which would then count at both hops.
            if (rows["sample_rate"][hops.codes == outer] < 1).any():
                once = np.where(hops.codes == outer, self.distinct, once & (hops.codes != hop))
                self.notes.append(f"Hop {hops.names[outer]} is sampled, so hop {hops.names[hop]} is not counted.")
        return once


def _chains(rows: Exchanges, is_attempt: Array) -> pd.DataFrame:
    """The rows that may have company, as the index, each chain's together and in order."""
    request = rows["request_key"]
    failed_requests = request[rows.failed & is_attempt & (request != 0)]
    resent = pd.Series(request, copy=False).isin(pd.unique(failed_requests)).to_numpy()
    picked = np.flatnonzero(is_attempt & (resent | repeated(rows["call_key"])))
    names = ("started", "attempt", "total", "retry_after", "call_key", "request_key")
    frame = pd.DataFrame({name: rows[name][picked] for name in names}, picked)
    frame = frame.assign(
        failed=rows.failed[picked], hop=rows.labels("hop").codes[picked], client=rows.labels("client").codes[picked]
    ).sort_values(["started", "attempt"], kind="stable")
    frame["chain"] = frame["call_key"].where(frame["call_key"] != 0, frame.index.to_series())
    frame["chain"] = frame["chain"].map(_join_resent(frame))
    return frame.sort_values("chain", kind="stable")


def _join_resent(frame: pd.DataFrame) -> "pd.Series[int]":
    """A new number for each chain. An application's own retry has a new call id, or none."""
    sender = ["request_key", "hop", "client"]
    chains = frame.drop_duplicates("chain").set_index("chain")[[*sender, "started"]]
    last = frame.drop_duplicates("chain", keep="last").set_index("chain")
    chains = chains.assign(
        failed=last["failed"], ended=last["started"] + last["total"].fillna(0), grace=last["retry_after"].fillna(0)
    ).sort_values(sender, kind="stable")
    # A request that succeeds more than once is a routine one, such as a health check.
    routine = (~chains["failed"]).groupby(chains["request_key"]).transform("sum") > 1
    wait = chains["started"] - chains["ended"].shift()
    soon = wait.between(-0.01, RESEND_SECONDS + chains["grace"].shift())
    joins = chains.duplicated(sender) & chains["failed"].shift(fill_value=False) & soon
    return (~joins | routine | (chains["request_key"] == 0)).astype(int).cumsum()
