"""A result on disk: a folder with the record in three forms, and its traces."""

import json
import os
import re
import tempfile
from pathlib import Path

import msgspec

from llmforensics.calls import Calls
from llmforensics.conformance.result import Record, Result
from llmforensics.loading import load, reason
from llmforensics.privacy.hashing import Hasher
from llmforensics.privacy.hosts import pseudonym
from llmforensics.trace import ContentLevel
from llmforensics.tracefile.saving import save
from llmforensics.views.probe_files import junit, markdown

RECORD, TRACES, _MARKDOWN, _JUNIT = "result.json", "traces.jsonl", "result.md", "junit.xml"
_MOST_BYTES = 16 * 2**20
_URL_HOST = re.compile(r"(?<=://)(\[[\w:.]*\]|[\w.-]+)")


def load_result(path: str | os.PathLike[str]) -> Result:
    """A saved result: its folder, its result.json, or a file of what `probe --json` printed."""
    file = Path(path, RECORD) if Path(path).is_dir() else Path(path)
    try:
        with file.open("rb") as source:
            # PowerShell redirects output as UTF-16, which only the standard library detects.
            record = msgspec.convert(json.loads(source.read(_MOST_BYTES)), Record)
    except OSError as error:
        raise ValueError(f"{file}: {reason(error)}") from None
    except (ValueError, RecursionError):
        raise ValueError(f"{file}: it is not the result of a probe; save one with --out or --json") from None
    traces = file.with_name(TRACES)
    return Result(record, load(traces, all=True) if file.name == RECORD and traces.exists() else Calls())


def check_free(folder: str | os.PathLike[str]) -> None:
    """Refuse a folder that cannot take a result. A probe asks before it spends any tokens."""
    if any(Path(folder, name).exists() for name in (RECORD, TRACES, _MARKDOWN, _JUNIT)):
        raise FileExistsError(0, "it already holds a result, and evidence is never overwritten", os.fspath(folder))
    path = Path(folder).absolute()
    tempfile.TemporaryFile(dir=next(place for place in (path, *path.parents) if place.exists())).close()


def save_result(result: Result, folder: str | os.PathLike[str], content: ContentLevel) -> None:
    shared = Result(msgspec.json.decode(hide_hosts(result.record, content), type=Record), result.calls)
    texts = {_MARKDOWN: markdown(shared), _JUNIT: junit(shared), RECORD: json.dumps(shared.to_dict(), indent=1) + "\n"}
    write_folder(folder, result.calls, content, texts)


def write_folder(folder: str | os.PathLike[str], calls: Calls, content: ContentLevel, texts: dict[str, str]) -> None:
    check_free(folder)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as draft:
        save(calls, Path(draft, TRACES), content=content)
        for name, text in texts.items():
            Path(draft, name).write_text(text, encoding="utf-8")
        for file in list(Path(draft).iterdir()):
            file.replace(Path(folder, file.name))


def hide_hosts(document: object, content: ContentLevel) -> str:
    """JSON in which internal hosts have the pseudonyms that masked traces give them."""
    text = json.dumps(msgspec.to_builtins(document))
    hasher = Hasher(for_writing=True)
    return text if content == "full" else _URL_HOST.sub(lambda host: pseudonym(host[0], hasher), text)
