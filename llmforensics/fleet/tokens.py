"""Tokens and their cost, output limits, and how prompts grow."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import pandas as pd

from llmforensics.fleet.chains import Fleet
from llmforensics.fleet.exchanges import Array, repeated
from llmforensics.fleet.pieces import unreadable

HEADROOM = 1.5
_CHARS_A_TOKEN = 4  # for a model of which no call has usage
_MOST_CONVERSATIONS = 10
_ABSURD = 10**9  # tokens in one call; such a count is taken for none

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
PriceTable = Mapping[str, Mapping[str, float]] | str | os.PathLike[str]


class Price(msgspec.Struct, forbid_unknown_fields=True):
    """For a million tokens."""

    input: _Amount
    output: _Amount
    cached: _Amount | None = None


def read_prices(prices: PriceTable | None) -> dict[str, Price]:
    try:
        table = json.loads(Path(prices).read_bytes()) if isinstance(prices, str | os.PathLike) else prices or {}
        return msgspec.convert(table, dict[str, Price])
    except OSError as error:
        raise ValueError(unreadable(error)) from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        shape = '{"MODEL": {"input": 2.5, "output": 10}}'
        raise ValueError(f"prices must be JSON such as {shape}, for a million tokens: {error}") from None


class Usage:
    """Tokens by row: the provider's count, else an estimate from sizes if the model ran."""

    def __init__(self, fleet: Fleet) -> None:
        rows = fleet.rows

        def counted(name: str) -> Array:
            return np.where(rows[name] < _ABSURD, rows[name], np.nan)

        self.fleet, self.models = fleet, rows.labels("model")
        chars, counted_in, counted_out = rows["output_chars"], counted("input_tokens"), counted("output_tokens")
        self.cached = np.fmax(counted("cached_tokens"), 0)
        if (apart := rows.labels("protocol").among(("anthropic_messages",))).any():
            counted_in = counted_in + self.cached * apart  # Anthropic's input_tokens leaves cache reads out
        # Anthropic counts a token or two as a stream begins, and the rest only at its end.
        whole = ~np.isnan(counted_out) & (rows.labels("finish_kind").codes > 0)
        self.input, self.output = np.fmax(counted_in, 0.0), np.fmax(counted_out, 0.0)
        self.estimated = np.zeros(len(rows))
        for tokens, size, known in (
            (self.input, rows["prompt_bytes"], ~np.isnan(counted_in)),
            (self.output, chars, whole),
        ):
            lacking = np.flatnonzero((chars > 0) & ~known)
            guess = np.round(self._tokens_a_char(tokens, size, known)[self.models.codes[lacking]] * size[lacking])
            self.estimated[lacking] += (more := np.fmax(guess - tokens[lacking], 0))
            tokens[lacking] += more

    def _tokens_a_char(self, tokens: Array, size: Array, known: Array) -> Array:
        some = np.flatnonzero(known & (size > 0))
        some = some[:: len(some) // 100_000 + 1]
        sums = [np.bincount(self.models.codes[some], each[some], len(self.models.names)) for each in (tokens, size)]
        return np.where(sums[1] > 0, sums[0] / np.maximum(sums[1], 1), 1 / _CHARS_A_TOKEN)

    def by_day(self, prices: dict[str, Price], daily_tokens: int | None) -> pd.DataFrame:
        """Every attempt counts, since each is billed. The cost of a model with no price is missing, not 0."""
        rows, names = self.fleet.rows, self.models.names
        day, days = pd.factorize(np.floor(rows["started"] / 86400), use_na_sentinel=False)
        group, groups = pd.factorize(day * len(names) + self.models.codes)
        weight = rows.weight * self.fleet.is_attempt
        amounts = {"attempts": 1, "input": self.input, "cached": self.cached, "output": self.output}
        sums = {
            name: np.bincount(group, weight * each) for name, each in (amounts | {"estimated": self.estimated}).items()
        }
        dates = np.datetime_as_string(days[groups // len(names)].astype("timedelta64[D]") + np.datetime64("1970-01-01"))
        table = pd.DataFrame({"day": dates, "model": [names[code] or "unknown" for code in groups % len(names)]})
        table = table.replace({"day": {"NaT": "undated"}}).assign(**{n: each.round() for n, each in sums.items()})
        table = table[table["attempts"] > 0].astype(dict.fromkeys(sums, "int64"))
        if prices:
            table["cost"] = [_cost(prices.get(row["model"]), row) for row in table.to_dict("records")]
        if daily_tokens:
            table["day_vs_budget"] = (table["input"] + table["output"]).groupby(table["day"]).transform(
                "sum"
            ) / daily_tokens
            table.loc[table["day"] == "undated", "day_vs_budget"] = np.nan
        return table.sort_values(["day", "model"], ignore_index=True)

    def limits(self) -> pd.DataFrame:
        """Room for the longest complete answer. If a cut answer was as long, the limit hides the true longest."""
        rows, (codes, names) = self.fleet.rows, self.models
        finish, counted = rows.labels("finish_kind"), self.fleet.is_attempt
        complete = counted & ~rows.failed & finish.among(("stop", "stop_string", "tool"))
        cut = np.flatnonzero(counted & finish.among(("length",)))
        longest, longest_cut = np.zeros((2, len(names)))
        np.maximum.at(longest, codes, self.output * complete)
        np.maximum.at(longest_cut, codes[cut], self.output[cut])
        hits = np.bincount(codes[cut], rows.weight[cut], len(names))
        table = [
            (
                name or "unknown",
                round(whole),
                round(hit),
                math.ceil(HEADROOM * max(whole, 0 if whole else short)),
                short >= whole,
            )
            for name, whole, short, hit in zip(names, longest, longest_cut, hits, strict=True)
            if whole or short
        ]
        return pd.DataFrame(
            table, columns=["model", "longest_complete", "hit_limit", "suggested_limit", "hidden_by_limit"]
        )

    def conversations(self) -> pd.DataFrame:
        """Those with the largest prompts. Calls are one conversation if they open alike and differ in length."""
        rows, calls = self.fleet.rows, self.fleet.last
        keys = rows["conversation_key"][calls] * (self.input[calls] > 0)
        followed_up = np.flatnonzero((rows["messages"][calls] > 2) & (keys != 0))
        largest = followed_up[np.argsort(-self.input[calls[followed_up]])[:5000]]
        talks = calls[pd.Series(keys, copy=False).isin(pd.unique(keys[largest])[:100]).to_numpy()]
        talks = talks[repeated(rows["conversation_key"][talks])]
        frame = pd.DataFrame(
            {"started": rows["started"][talks], "messages": rows["messages"][talks], "prompt": self.input[talks]}
        )
        table = frame.groupby(rows["conversation_key"][talks]).agg(
            started=("started", "first"),
            calls=("prompt", "size"),
            fewest=("messages", "min"),
            messages=("messages", "max"),
            first_prompt=("prompt", "first"),
            largest_prompt=("prompt", "max"),
        )
        table = table[table["messages"] > table.pop("fewest")].nlargest(_MOST_CONVERSATIONS, "largest_prompt")
        started = pd.to_datetime(table.pop("started").to_numpy().astype("datetime64[s]"), utc=True)
        return table.astype("int64").set_axis(started).reset_index(names="started")


def _cost(price: Price | None, row: dict[Any, Any]) -> float:
    if price is None:
        return math.nan
    cached = price.input if price.cached is None else price.cached
    fresh = max(row["input"] - row["cached"], 0)
    return float(fresh * price.input + row["cached"] * cached + row["output"] * price.output) / 1e6
