"""The allow-list of masking: which keys and values of a body belong to a protocol. Everything else is text."""

import re

from llmforensics.privacy.labels import HIDDEN, label


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Objects and lists under these keys are protocol too.
CONTAINERS = _words("""
    choices delta message tool_calls function function_call content content_block thinking reasoning_details
    response output item part parts summary incomplete_details candidates functionCall promptFeedback
    usage usageMetadata prompt_tokens_details completion_tokens_details input_tokens_details output_tokens_details
    error errors details violations base_resp data result
""")
# Deeper in a document, an object under these is the model's own JSON, but for Gemini's content.
SOMETIMES_ANSWERS = _words("content output data result response thinking summary")
# Strings under these stay if they are one lower-case or upper-case word.
ENUMERATIONS = _words("object type role status finish_reason stop_reason done_reason finishReason blockReason reason")
# Strings under these stay if they look like a name, and not like prose.
NAMES = _words("id call_id item_id responseId request_id model modelVersion system_fingerprint created_at createTime")
ERROR_NAMES = _words("type code param status error_code retryDelay quotaId")
NUMBERS = _words("""
    index output_index content_index summary_index sequence_number created created_at code status status_code
    finishReason prompt_tokens completion_tokens total_tokens input_tokens output_tokens reasoning_tokens
    thinking_tokens cached_tokens cache_read_input_tokens cache_creation_input_tokens promptTokenCount
    candidatesTokenCount thoughtsTokenCount cachedContentTokenCount totalTokenCount prompt_eval_count eval_count
    total_duration load_duration prompt_eval_duration eval_duration
""")
# The key stays, and its value is masked.
TEXTS = _words("""
    text refusal reasoning reasoning_content name arguments args input partial_json signature thought done logprobs
    annotations audio transcript images inlineData fileData executableCode codeExecutionResult custom stop_sequence
    success msg detail status_msg context tools tool_choice parallel_tool_calls
""")
KEYS = CONTAINERS | ENUMERATIONS | NAMES | ERROR_NAMES | NUMBERS | TEXTS

_WORD = re.compile(r"[a-z][a-z0-9_.]{0,63}")
_UPPER_WORD = re.compile(r"[A-Z][A-Z_]{0,63}")
_UPPER_KEYS = ("finishReason", "blockReason", "reason", "status", "finish_reason")
_EVENT_NAME = re.compile(
    r"message(_start|_delta|_stop)?|content_block_(start|delta|stop)|response\.[a-z_.]{1,60}|ping|error|done"
    r"|keep[-_]?alive|heartbeat"
)


def keeps_string(key: str, value: str, *, in_error: bool) -> bool:
    if key in NAMES or (in_error and key in ERROR_NAMES):
        return label(value) != HIDDEN
    return key in ENUMERATIONS and bool(_WORD.fullmatch(value) or (key in _UPPER_KEYS and _UPPER_WORD.fullmatch(value)))


def keeps_event_name(name: str) -> bool:
    return bool(_EVENT_NAME.fullmatch(name))
