"""vLLM's JSON and metrics, field for field as 0.32.0 sends them."""

import json
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

DONE = b"data: [DONE]\n\n"
_ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError"}


@dataclass(frozen=True)
class Choice:
    index: int
    text: str
    token_ids: Sequence[int] | None
    prompt_token_ids: Sequence[int] | None
    finish_reason: str | None

    def as_json(self) -> Json:
        return {**vars(self), "logprobs": None, "stop_reason": None}


@dataclass(frozen=True)
class Completion:
    model: str
    version: str
    id: str = field(default_factory=lambda: f"cmpl-{secrets.token_hex(8)}")

    def chunk(self, choice: Choice) -> Json:
        return self._head() | {"choices": [choice.as_json()]}

    def usage_chunk(self, prompt_tokens: int, tokens: int) -> Json:
        usage = {
            "prompt_tokens": prompt_tokens,
            "total_tokens": prompt_tokens + tokens,
            "completion_tokens": tokens,
        }
        fingerprint = f"vllm-{self.version}"
        return self._head() | {"choices": [], "usage": usage, "system_fingerprint": fingerprint}

    def whole(self, choices: Sequence[Choice], prompt_tokens: int, tokens: int) -> Json:
        body = self.usage_chunk(prompt_tokens, tokens)
        unused = dict.fromkeys(("prompt_logprobs", "routed_experts"))
        body["choices"] = [choice.as_json() | unused for choice in choices]
        body["usage"] |= dict.fromkeys(("prompt_tokens_details", "completion_tokens_details"))
        return body | dict.fromkeys(
            ("service_tier", "kv_transfer_params", "ec_transfer_params", "metrics")
        )

    def logprobs(self, tops: Sequence[Mapping[int, float]]) -> Json:
        named = [{f"token_id:{token}": value for token, value in top.items()} for top in tops]
        choices = [
            {"index": index, "logprobs": {"top_logprobs": [top]}, "finish_reason": "length"}
            for index, top in enumerate(named)
        ]
        return self._head() | {"choices": choices}

    def chat(self, text: str, tokens: int) -> Json:
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return self.usage_chunk(0, tokens) | {"object": "chat.completion", "choices": [choice]}

    def chat_chunks(self, words: Sequence[str]) -> list[Json]:
        head = self._head() | {"object": "chat.completion.chunk"}
        texts = [words[0], *(f" {word}" for word in words[1:])]
        deltas = [{"role": "assistant", "content": ""}, *({"content": text} for text in texts)]
        choices: list[Json] = [
            {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}
            for delta in deltas
        ]
        choices[-1] |= {"finish_reason": "stop", "stop_reason": None}
        return [head | {"choices": [choice]} for choice in choices]

    def transcription(self, words: Sequence[str]) -> list[Json]:
        head = self._head() | {"object": "transcription.chunk"}
        choices: list[Json] = [{"delta": {"content": f" {word}"}} for word in words]
        choices.append({"delta": {"content": ""}, "finish_reason": "stop", "stop_reason": None})
        usage = {"choices": [], "usage": self.usage_chunk(0, len(choices))["usage"]}
        return [*(head | {"choices": [choice]} for choice in choices), head | usage]

    def _head(self) -> Json:
        now = int(time.time())
        return {"id": self.id, "object": "text_completion", "created": now, "model": self.model}


def event(body: Json) -> bytes:
    return b"data: " + json.dumps(body, separators=(",", ":")).encode() + b"\n\n"


def error(code: int, message: str, param: str | None = None) -> Json:
    return {"error": {"message": message, "type": _ERROR_TYPES[code], "param": param, "code": code}}


def models(name: str, context: int) -> Json:
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "vllm"}
    card |= {"root": name, "parent": None, "max_model_len": context, "permission": []}
    return {"object": "list", "data": [card]}


def metrics(model: str, counters: Mapping[str, int], prefix_caching: bool) -> str:
    labels = f'engine="0",model_name={json.dumps(model, ensure_ascii=False)}'
    lines = [f"vllm:{name}{{{labels}}} {float(value)}" for name, value in counters.items()]
    lines.append(
        f'vllm:cache_config_info{{enable_prefix_caching="{prefix_caching}",engine="0"}} 1.0'
    )
    return "\n".join(lines) + "\n"
