"""Each adapter, with a way to write its calls and replies and to read its results."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.llm import rules
from trio_mcp.llm import AnthropicTools, GeminiTools, OpenAIChatTools, OpenAIResponsesTools


@dataclass
class Api:
    adapter: Callable
    check_tools: Callable
    schema: Callable
    call: Callable
    reply: Callable
    read: Callable  # a result's text, and whether it is an error


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def read_openai(text):
    return text.removeprefix("Error:\n"), text.startswith("Error:\n")


def read_gemini(part):
    [(key, value)] = part["function_response"]["response"].items()
    return as_text(value), key == "error"


def chat(**options):
    return Api(
        partial(OpenAIChatTools, **options),
        rules.chat_tools,
        lambda definition: definition["function"]["parameters"],
        lambda name, args, id="1": {
            "id": id,
            "type": "function",
            "function": {"name": name, "arguments": as_text(args)},
        },
        lambda text, *calls: {
            "choices": [{"message": {"role": "assistant", "content": text, "tool_calls": calls}}]
        },
        lambda message: read_openai(message["content"]),
    )


def responses(**options):
    return Api(
        partial(OpenAIResponsesTools, **options),
        rules.responses_tools,
        lambda definition: definition["parameters"],
        lambda name, args, id="1": {
            "type": "function_call",
            "call_id": id,
            "name": name,
            "arguments": as_text(args),
        },
        lambda text, *calls: {
            "output": [
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]},
                *calls,
            ]
        },
        lambda item: read_openai(item["output"]),
    )


APIS = {
    "anthropic": Api(
        AnthropicTools,
        rules.anthropic_tools,
        lambda definition: definition["input_schema"],
        lambda name, args, id="1": {"type": "tool_use", "id": id, "name": name, "input": args},
        lambda text, *calls: {"role": "assistant", "content": [{"type": "text", "text": text}, *calls]},
        lambda block: ("\n".join(part.get("text", "") for part in block["content"]), block["is_error"]),
    ),
    "chat": chat(),
    "chat-strict": chat(strict=True),
    "responses": responses(),
    "responses-strict": responses(strict=True),
    "gemini": Api(
        GeminiTools,
        rules.gemini_tools,
        lambda definition: definition["parameters_json_schema"],
        lambda name, args, id="1": {"functionCall": {"id": id, "name": name, "args": args}},
        lambda text, *calls: {
            "candidates": [{"content": {"role": "model", "parts": [{"text": text}, *calls]}}]
        },
        read_gemini,
    ),
}
