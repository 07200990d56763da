"""What each provider refuses, from its documentation and its API's error messages."""

import base64
import re

import jsonschema_rs

IMAGES = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8", "image/gif": b"GIF8", "image/webp": b"RIFF"}
STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "properties", "required"),
    *("additionalProperties", "items", "minItems", "maxItems", "pattern", "format", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
STRICT_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
GEMINI_KEYWORDS = {
    *("type", "format", "title", "description", "enum", "items", "prefixItems", "minItems", "maxItems"),
    *("minimum", "maximum", "anyOf", "oneOf", "properties", "additionalProperties", "required"),
}


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def walk(schema, depth=0):
    yield schema, depth
    for option in schema.get("anyOf", ()):
        yield from walk(option, depth)
    inner = [*schema.get("properties", {}).values(), *schema.get("prefixItems", ())]
    for child in [*inner, schema.get("items"), schema.get("additionalProperties")]:
        if isinstance(child, dict):
            yield from walk(child, depth + 1)


def check_root(schema):
    need(schema.get("type") == "object", "the schema must have type object")
    need(not schema.keys() & {"anyOf", "oneOf", "allOf"}, "no oneOf, allOf or anyOf at the top level")
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    need(jsonschema_rs.meta.is_valid(schema | dialect), "the schema must match draft 2020-12")


def check_names(names, pattern):
    need(all(re.fullmatch(pattern, name) for name in names), f"names must match {pattern}")
    need(len(set(names)) == len(names), "names must be unique")


def anthropic_tools(tools):
    check_names([tool["name"] for tool in tools], r"[a-zA-Z0-9_-]{1,64}")
    for tool in tools:
        need(tool.keys() <= {"name", "description", "input_schema", "cache_control"}, "extra inputs")
        check_root(tool["input_schema"])
        check_names(list(tool["input_schema"].get("properties", {})), r"[a-zA-Z0-9_.-]{1,64}")


def openai_functions(functions):
    check_names([function["name"] for function in functions], r"[a-zA-Z0-9_-]{1,64}")
    for function in functions:
        root = function["parameters"]
        check_root(root)
        need("properties" in root, "object schema missing properties")
        need(not root.keys() & {"enum", "const", "not"}, "no enum, const or not at the top level")
        nodes = list(walk(root))
        for schema, _ in nodes:
            need("array" not in schema.get("type", ()) or "items" in schema, "array schema missing items")
            need(not re.search(r"\(\?<?[=!]", schema.get("pattern", "")), "regex lookaround")
        if function.get("strict"):
            check_strict(nodes)


def check_strict(nodes):
    for schema, depth in nodes:
        need(schema.keys() <= STRICT_KEYWORDS, f"{schema.keys() - STRICT_KEYWORDS} is not permitted")
        need("type" in schema or "anyOf" in schema, "schema must have a type")
        need(schema.get("format", "date") in STRICT_FORMATS, "not a valid format")
        need(depth <= 10, "too many levels of nesting")
        if "object" in schema.get("type", ()):
            need(schema.get("additionalProperties") is False, "additionalProperties must be false")
            need(set(schema["required"]) == set(schema["properties"]), "every property must be required")
    need(sum(len(schema.get("properties", ())) for schema, _ in nodes) <= 5000, "too many properties")
    need(sum(len(schema.get("enum", ())) for schema, _ in nodes) <= 1000, "too many enum values")


def chat_tools(tools):
    need(len(tools) <= 128, "too many tools")
    need(
        all(tool.keys() == {"type", "function"} and tool["type"] == "function" for tool in tools), "bad tool"
    )
    openai_functions([tool["function"] for tool in tools])


def responses_tools(tools):
    need(all(tool["type"] == "function" and "strict" in tool for tool in tools), "bad tool")
    openai_functions(tools)


def gemini_tools(declarations):
    check_names([it["name"] for it in declarations], r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
    for declaration in declarations:
        check_root(declaration["parameters_json_schema"])
        for schema, _ in walk(declaration["parameters_json_schema"]):
            need(schema.keys() <= GEMINI_KEYWORDS, f"{schema.keys() - GEMINI_KEYWORDS} is not supported")
            need(
                set(schema.get("required", ())) <= set(schema.get("properties", ())),
                "property is not defined",
            )
            need(all(type(value) in (str, int, float) for value in schema.get("enum", ())), "bad enum")
            need("array" not in schema.get("type", ()) or "items" in schema, "items: missing field")


def check_image(media_type, data):
    need(media_type in IMAGES, "unsupported image type")
    need(
        base64.b64decode(data, validate=True).startswith(IMAGES[media_type]), "image does not match its type"
    )


def check_image_url(url):
    check_image(*url.removeprefix("data:").split(";base64,"))


def anthropic_messages(messages):
    waiting = []
    for message in messages:
        need(message.keys() == {"role", "content"} and message["content"], "bad or empty message")
        blocks = message["content"] if isinstance(message["content"], list) else []
        results = [block for block in blocks if block["type"] == "tool_result"]
        need(
            sorted(it["tool_use_id"] for it in results) == sorted(waiting),
            "each tool_use needs its result next",
        )
        need(blocks[: len(results)] == results, "tool_result blocks must come first")
        need(not results or message["role"] == "user", "results belong in a user message")
        for result in results:
            need(result["content"] or not result.get("is_error"), "an error cannot be empty")
            for part in result["content"]:
                need(part["type"] in ("text", "image", "document"), "bad block type")
                need(part["type"] == "text" or not result.get("is_error"), "an error must be all text")
                need(part.get("text", "-").strip(), "text blocks must not be blank")
                if part["type"] == "image":
                    check_image(part["source"]["media_type"], part["source"]["data"])
                    need(len(part["source"]["data"]) <= 5 * 2**20, "image exceeds 5 MB")
        for block in blocks:
            need("parsed_output" not in block, "extra inputs")
            need(block.get("text") != "", "text blocks must not be empty")
            need(block["type"] != "thinking" or block.get("signature"), "thinking needs its signature")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
    need(not waiting, "each tool_use needs its result next")


def chat_messages(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            need(message["tool_call_id"] in waiting, "a tool message must answer a call")
            need(isinstance(message["content"], str), "a tool message holds only text")
            waiting.remove(message["tool_call_id"])
            continue
        need(not waiting, "each call needs its tool message next")
        need(message.get("tool_calls") != [], "tool_calls cannot be empty")
        need(message.get("tool_calls") or message.get("content") is not None, "content is required")
        waiting = {call["id"] for call in message.get("tool_calls", ())}
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            if part["type"] == "image_url":
                need(message["role"] == "user", "only a user message may hold images")
                check_image_url(part["image_url"]["url"])
    need(not waiting, "each call needs its tool message next")


def responses_input(items):
    waiting = set()
    for item in items:
        need("parsed_arguments" not in item, "unknown parameter")
        if item.get("type") == "function_call":
            waiting.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            need(item["call_id"] in waiting, "no call found for this output")
            waiting.remove(item["call_id"])
            for part in item["output"] if isinstance(item["output"], list) else ():
                need(part["type"] in ("input_text", "input_image", "input_file", "input_audio"), "bad part")
                if part["type"] == "input_image":
                    check_image_url(part["image_url"])
    need(not waiting, "no output found for a call")
