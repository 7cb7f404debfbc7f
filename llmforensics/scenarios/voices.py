"""How each protocol says a draft: its path, its request, its events or whole body, and its errors."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llmforensics.scenarios.draft import Document, Draft, Event

PROMPT, PROMPT_TOKENS, CREATED = "Why do ships float?", 14, 1767225600
_MESSAGES = [{"role": "user", "content": PROMPT}]
_TOOL = {"name": "get_tide", "parameters": {"type": "object", "properties": {"port": {"type": "string"}}}}


class Voice(NamedTuple):
    ask: Callable[[Draft], tuple[str, Document]]
    say: Callable[[Draft], Iterator[Event]]
    error: Callable[[int, str, str], Event]  # from a status, a code and a message


def _present(**fields: Any) -> Document:
    return {name: value for name, value in fields.items() if value}


def _chat_request(d: Draft) -> tuple[str, Document]:
    return "/v1/chat/completions", {"model": d.model, "messages": _MESSAGES, "stream": d.stream} | _present(
        max_completion_tokens=d.limit,
        stream_options=d.stream and {"include_usage": True},
        stop=d.stop,
        tools=d.offers_tools and [{"type": "function", "function": _TOOL}],
        response_format=d.schema
        and {"type": "json_schema", "json_schema": {"name": "ship", "strict": True, "schema": d.schema}},
    )


def _chat(d: Draft) -> Iterator[Event]:
    reasons = {"tool": "tool_calls", "filtered": "content_filter", None: None}
    finish = reasons.get(d.finish, d.finish)
    head = {"id": f"chatcmpl-{d.id}", "object": "chat.completion", "created": CREATED, "model": d.answered_by}
    usage = {
        "prompt_tokens": PROMPT_TOKENS,
        "completion_tokens": d.output_tokens,
        "total_tokens": PROMPT_TOKENS + d.output_tokens,
    }
    usage_details = _present(completion_tokens_details=_present(reasoning_tokens=len(d.reasoning)))
    if not d.stream:
        calls = [
            {"id": t.id, "type": "function", "function": {"name": t.name, "arguments": t.arguments}} for t in d.tools
        ]
        message = {"role": "assistant", "content": "".join(d.text) if d.text or not calls else None}
        extras = _present(reasoning_content="".join(d.reasoning), refusal=d.refusal, tool_calls=calls)
        yield Event(
            head
            | {
                "choices": [{"index": 0, "message": message | extras, "finish_reason": finish}],
                "usage": usage | usage_details,
            }
        )
        return
    head["object"] = "chat.completion.chunk"
    deltas: list[Document] = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in d.reasoning] + [{"content": piece} for piece in d.text]
    deltas += [{"refusal": d.refusal}] if d.refusal else []
    for index, tool in enumerate(d.tools):
        deltas += [
            {
                "tool_calls": [
                    {
                        "index": index,
                        "id": tool.id,
                        "type": "function",
                        "function": {"name": tool.name, "arguments": ""},
                    }
                ]
            }
        ]
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in tool.fragments]
    yield from (Event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}) for delta in deltas)
    if finish:
        yield Event(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        yield Event(head | {"choices": [], "usage": usage | usage_details})
        yield Event("[DONE]")


def _responses_request(d: Draft) -> tuple[str, Document]:
    return "/v1/responses", {"model": d.model, "input": PROMPT, "stream": d.stream} | _present(
        max_output_tokens=d.limit,
        tools=d.offers_tools and [{"type": "function", **_TOOL}],
        text=d.schema and {"format": {"type": "json_schema", "name": "ship", "strict": True, "schema": d.schema}},
    )


def _responses(d: Draft) -> Iterator[Event]:
    reason = {"length": "max_output_tokens", "filtered": "content_filter", "paused": "steered"}.get(d.finish or "")
    status = "incomplete" if reason else "cancelled" if d.finish == "error" else "completed"
    head = {"id": f"resp_{d.id}", "object": "response", "created_at": CREATED, "model": d.answered_by, "error": None}
    items = list(_responses_items(d))
    usage: Document = {
        "input_tokens": PROMPT_TOKENS,
        "output_tokens": d.output_tokens,
        "total_tokens": PROMPT_TOKENS + d.output_tokens,
    }
    usage["output_tokens_details"] = {"reasoning_tokens": len(d.reasoning)}
    final = head | {
        "status": status,
        "incomplete_details": reason and {"reason": reason},
        "output": [item for item, *_ in items],
        "usage": usage,
    }
    if not d.stream:
        yield Event(final)
        return
    events: list[tuple[str, Document]] = [("created", {"response": head | {"status": "in_progress", "output": []}})]
    for index, (item, emptied, kind, pieces) in enumerate(items):
        place = {"item_id": item["id"], "output_index": index, "content_index": 0}
        events.append(("output_item.added", {"output_index": index, "item": item | emptied}))
        if item["type"] == "message":
            part = item["content"][0] | {"refusal" if d.refusal else "text": ""}
            events.append(("content_part.added", place | {"part": part}))
        events += [(f"{kind}.delta", place | {"delta": piece}) for piece in pieces]
        events += [("output_item.done", {"output_index": index, "item": item})] if d.finish else []
    events += [(status, {"response": final})] if d.finish else []
    for number, (kind, fields) in enumerate(events):
        yield Event({"type": f"response.{kind}", "sequence_number": number, **fields}, f"response.{kind}")


def _responses_items(d: Draft) -> Iterator[tuple[Document, Document, str, list[str]]]:
    """Each output item, its fields when it begins, and the kind and pieces of its deltas."""
    if d.reasoning:
        summary = [{"type": "summary_text", "text": "".join(d.reasoning)}]
        yield (
            {"id": f"rs_{d.id}", "type": "reasoning", "summary": summary},
            {"summary": []},
            "reasoning_summary_text",
            d.reasoning,
        )
    message = {"id": f"msg_{d.id}", "type": "message", "role": "assistant", "status": "completed"}
    if d.refusal:
        yield (
            message | {"content": [{"type": "refusal", "refusal": d.refusal}]},
            {"content": []},
            "refusal",
            [d.refusal],
        )
    elif d.text:
        content = [{"type": "output_text", "text": "".join(d.text), "annotations": []}]
        yield message | {"content": content}, {"content": []}, "output_text", d.text
    for tool in d.tools:
        call = {
            "id": f"fc_{tool.id}",
            "type": "function_call",
            "call_id": tool.id,
            "name": tool.name,
            "arguments": tool.arguments,
        }
        yield call, {"arguments": ""}, "function_call_arguments", tool.fragments


def _anthropic_request(d: Draft) -> tuple[str, Document]:
    return "/v1/messages", {
        "model": d.model,
        "messages": _MESSAGES,
        "stream": d.stream,
        "max_tokens": d.limit,
    } | _present(
        stop_sequences=d.stop,
        tools=d.offers_tools and [{"name": _TOOL["name"], "input_schema": _TOOL["parameters"]}],
        output_config=d.schema and {"format": {"type": "json_schema", "schema": d.schema}},
    )


def _anthropic(d: Draft) -> Iterator[Event]:
    reasons = {
        "stop": "end_turn",
        "tool": "tool_use",
        "length": "max_tokens",
        "filtered": "refusal",
        "paused": "pause_turn",
    }
    finish = d.finish and reasons.get(d.finish, "schema_enforcement_failed")
    head = {"id": f"msg_{d.id}", "type": "message", "role": "assistant", "model": d.answered_by}
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": d.output_tokens}
    # Each block as it begins, the type and field of its deltas, and their pieces.
    blocks: list[tuple[Document, str, str, list[str]]] = []
    blocks += (
        [({"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", d.reasoning)]
        if d.reasoning
        else []
    )
    blocks += [({"type": "text", "text": ""}, "text_delta", "text", d.text)] if d.text else []
    blocks += [
        ({"type": "tool_use", "id": t.id, "name": t.name, "input": {}}, "input_json_delta", "partial_json", t.fragments)
        for t in d.tools
    ]
    if not d.stream:
        content = [
            block | ({"input": json.loads("".join(pieces))} if field == "partial_json" else {field: "".join(pieces)})
            for block, _, field, pieces in blocks
        ]
        yield Event(head | {"content": content, "stop_reason": finish, "usage": usage})
        return
    opening: Document = head | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events: list[Document] = [{"type": "message_start", "message": opening}]
    for index, (block, kind, field, pieces) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}} for piece in pieces
        ]
        events += [{"type": "content_block_stop", "index": index}] if finish else []
    events += (
        [{"type": "message_delta", "delta": {"stop_reason": finish}, "usage": usage}, {"type": "message_stop"}]
        if finish
        else []
    )
    yield from (Event(event, event["type"]) for event in events)


def _gemini_request(d: Draft) -> tuple[str, Document]:
    config = _present(
        maxOutputTokens=d.limit,
        stopSequences=d.stop,
        responseMimeType=d.schema and "application/json",
        responseJsonSchema=d.schema,
    )
    request = {"contents": [{"role": "user", "parts": [{"text": PROMPT}]}], "generationConfig": config}
    method = "streamGenerateContent?alt=sse" if d.stream else "generateContent"
    return f"/v1beta/models/{d.model}:{method}", request | _present(
        tools=d.offers_tools and [{"functionDeclarations": [_TOOL]}]
    )


def _gemini(d: Draft) -> Iterator[Event]:
    finish = d.finish and {
        "length": "MAX_TOKENS",
        "filtered": "SAFETY",
        "error": "MALFORMED_FUNCTION_CALL",
        "paused": "CONTINUATION",
    }.get(d.finish, "STOP")
    reasoning, text = (pieces if d.stream or not pieces else ["".join(pieces)] for pieces in (d.reasoning, d.text))
    parts: list[Document] = [{"text": piece, "thought": True} for piece in reasoning]
    parts += [{"text": piece} for piece in text]
    parts += [{"functionCall": {"name": tool.name, "args": json.loads(tool.arguments)}} for tool in d.tools]
    usage = {"promptTokenCount": PROMPT_TOKENS, "candidatesTokenCount": d.output_tokens - len(d.reasoning)}
    groups = [[part] for part in parts] if d.stream and parts else [parts]
    for number, group in enumerate(groups, 1):
        last = bool(finish) and number == len(groups)
        candidate = {"index": 0, "content": {"role": "model"} | _present(parts=group)} | _present(
            finishReason=last and finish
        )
        counts = _present(usageMetadata=last and usage | _present(thoughtsTokenCount=len(d.reasoning)))
        yield Event({"candidates": [candidate], **counts, "modelVersion": d.answered_by, "responseId": d.id})


def _ollama_request(d: Draft) -> tuple[str, Document]:
    return "/api/chat", {"model": d.model, "messages": _MESSAGES, "stream": d.stream} | _present(
        options=_present(num_predict=d.limit, stop=d.stop),
        tools=d.offers_tools and [{"type": "function", "function": _TOOL}],
        format=d.schema,
    )


def _ollama(d: Draft) -> Iterator[Event]:
    def line(**fields: Any) -> Document:
        message = {"role": "assistant", "content": ""} | _present(**fields)
        return {"model": d.answered_by, "created_at": "2026-01-01T00:00:00Z", "message": message, "done": False}

    calls = [{"function": {"name": tool.name, "arguments": json.loads(tool.arguments)}} for tool in d.tools]
    done = {
        "done": True,
        "done_reason": "length" if d.finish == "length" else "stop",
        "prompt_eval_count": PROMPT_TOKENS,
        "eval_count": d.output_tokens,
    }
    if not d.stream:
        yield Event(line(thinking="".join(d.reasoning), content="".join(d.text), tool_calls=calls) | done)
        return
    lines = [line(thinking=piece) for piece in d.reasoning] + [line(content=piece) for piece in d.text]
    yield from map(Event, lines + [line(tool_calls=[call]) for call in calls] + ([line() | done] if d.finish else []))


def _openai_error(status: int, code: str, message: str) -> Event:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return Event({"error": {"message": message, "type": kind, "param": None, "code": code}})


def _anthropic_error(status: int, code: str, message: str) -> Event:
    kinds = {400: "invalid_request", 401: "authentication", 404: "not_found", 429: "rate_limit", 500: "api"}
    kind = "billing" if "quota" in code else kinds.get(status, "overloaded")
    return Event({"type": "error", "error": {"type": f"{kind}_error", "message": message}}, "error")


def _gemini_error(status: int, code: str, message: str) -> Event:
    kinds = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
    details = _present(details="quota" in code and [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}])
    return Event({"error": {"code": status, "message": message, "status": kinds.get(status, "UNAVAILABLE"), **details}})


VOICES = {
    "openai_chat": Voice(_chat_request, _chat, _openai_error),
    "openai_responses": Voice(_responses_request, _responses, _openai_error),
    "anthropic_messages": Voice(_anthropic_request, _anthropic, _anthropic_error),
    "gemini": Voice(_gemini_request, _gemini, _gemini_error),
    "ollama": Voice(_ollama_request, _ollama, lambda status, code, message: Event({"error": message})),
}
