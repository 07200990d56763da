"""A file gives targets or `ConfigError`, the same however it was saved, and no error shows a variable."""

import json
import tempfile
from pathlib import Path

from fuzz.draw import Draw
from trio_mcp import ConfigError, Http, Sse, Stdio, load_config

SEEDS = [
    b'{"mcpServers": {"a": {"command": "npx -y a", "args": ["${A}", 1.10], "env": {"B": "${env:C:-d}"}}}}',
    b"// note\n{servers: {a: {type: 'sse', url: 'http://a/${input:i}', headers: {k: '${A}'},},}, /* */}",
    b'{"inputs": [{"id": "j", "default": "k"}], "servers": {"a": {"command": "${input:j}", "cwd": "~"}}}',
    bytes(range(64)),
]
WORDS = [
    b"${A}",
    b"${env:",
    b":-",
    b"${input:i}",
    b"\\u0000",
    b"\\ud800",
    b"//",
    b"/*",
    b"0x1",
    b"NaN",
    b"~a",
]
KEYS = [
    "command",
    "url",
    "args",
    "env",
    "type",
    "headers",
    "cwd",
    "disabled",
    "enabled",
    "transport",
    "serverUrl",
    "id",
    "default",
    "a",
]
VALUES = ["${A}", "http://${A}", "${A}://a", "http://a:${A}/", "http://a/?${A}", "${B:-${A}}", "${input:i}"]
VALUES += ["sse", "stdio", "a b", '"a', "~", "~\0", "${B}", "${/}", "http://[", "${N}", "http://a/${N}"]
ENV = {"A": "hunter2", "N": "\n"}

_folder = tempfile.TemporaryDirectory(prefix="fuzz-config-")
FILE = Path(_folder.name, "mcp.json")


def check(data):
    # That field would have us read any file on this machine.
    if b"envFile" not in data and len(data) < 600:
        load(data)

    draw = Draw(data)
    entries = {name: {draw.pick(KEYS[:2]): draw.pick(VALUES)} | draw.object(KEYS, VALUES, 2) for name in "ab"}
    document = {"servers": entries, "inputs": draw.json(KEYS[-3:], VALUES, 3)}
    clean = load(json.dumps(document).encode())
    text = json.dumps(document, ensure_ascii=False, indent=draw.pick([None, "\t"]))
    if draw.below(16) == 1:  # JSON5 is slow
        text = f"/* ' */ {text[:-1]}, // \"\n}}"
    assert load(text.replace("\n", "\r\n").encode(draw.pick(["utf-8", "utf-8-sig", "utf-16"]))) == clean


def load(data):
    FILE.unlink(missing_ok=True)  # truncating would wait for the disk
    FILE.write_bytes(data)
    try:
        config = load_config(FILE, env=ENV, inputs={"i": "x"})
    except ConfigError as error:
        return shown(error)
    assert all(isinstance(target, Stdio | Http | Sse) for target in config.values())
    fields = "command", "args", "env", "cwd", "url", "headers"
    targets = {name: [getattr(it, field, None) for field in fields] for name, it in config.items()}
    return targets, [shown(error) for error in config.errors.values()]


def shown(error):
    text = str(error)
    assert text.replace("\n", "").replace("\t", "").encode() and "\x1b" not in text
    assert ENV["A"] not in text, text
    return text
