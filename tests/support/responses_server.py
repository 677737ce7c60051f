"""A scripted Responses API on loopback, for the real `codex`. Its scripts are those of `ModelServer`."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, Conversation, ModelServer, ToolCall


def shell(command: str) -> ToolCall:
    return ToolCall("exec_command", {"cmd": command, "login": False})


class ResponsesServer(ModelServer):
    path = "/v1/responses"

    def read(self, body: Mapping[str, Any], headers: Mapping[str, str]) -> Conversation:
        rounds: list[list[str]] = []
        answering = False
        for item in body["input"]:
            if item["type"] == "function_call_output":
                if not answering:
                    rounds.append([])
                rounds[-1].append(str(item["output"]))
            answering = item["type"] == "function_call_output"
        # codex puts notes of its own before the prompt.
        prompt = [item for item in body["input"] if item.get("role") == "user"][-1]
        return Conversation(
            prompt="\n".join(part["text"] for part in prompt["content"]),
            turns=len(rounds),
            tool_results=tuple(rounds[-1]) if rounds else (),
            model=body["model"],
            headers=headers,
            body=body,
        )

    def events(self, reply: str | ToolCall | Sequence[ToolCall], model: str) -> Iterator[dict[str, Any]]:
        response = {"id": f"resp_{uuid.uuid4().hex}"}
        yield {"type": "response.created", "response": response}
        for part in [reply] if isinstance(reply, str | ToolCall) else reply:
            yield {"type": "response.output_item.done", "item": _item(part)}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        yield {"type": "response.completed", "response": {**response, "usage": usage}}


def _item(part: str | ToolCall) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": part}]}
    call = {"call_id": f"call_{uuid.uuid4().hex}", "name": part.name, "arguments": json.dumps(part.input)}
    return {"type": "function_call", **call}
