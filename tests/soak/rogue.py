"""A stdio server that misbehaves as its argument says. It starts quickly, with the standard library alone."""

import json
import os
import signal
import sys
import time

mode = sys.argv[1]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(id):
    if mode == "crash":
        os._exit(1)
    if mode == "endless line":
        print(f'{{"jsonrpc":"2.0","id":{id},"result":"', end="")
        while True:
            print("x" * 65536, end="")
    if mode == "nesting":
        print(f'{{"jsonrpc":"2.0","id":{id},"result":{"[" * 10**7}{"]" * 10**7}}}', flush=True)
    if mode == "batch":
        print(f"[{'1,' * 10**7}1]")
    for step in range(200_000 if mode == "chatter" else 0):
        send(method="notifications/progress", params={"progressToken": id, "progress": step})
        send(method="notifications/message", params={"level": "info", "data": "x" * 100})
    if mode == "chatter":
        print("done", file=sys.stderr)
    if mode == "questions":
        return {"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}}
    return {"content": []}


if mode in ("stubborn", "wrapper"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if mode == "wrapper" and os.fork() == 0:
    time.sleep(120)
    os._exit(0)
for line in sys.stdin:
    request = json.loads(line)
    id = request.get("id")
    if request["method"] == "server/discover":
        send(id=id, result={"supportedVersions": ["2026-07-28"], "capabilities": {}})
        if mode == "deaf":
            break
    elif request["method"] == "tools/list":
        tool = {
            "name": str(id),
            "inputSchema": {},
            "description": "x" * (2**23 if mode == "large pages" else 1),
        }
        send(id=id, result={"tools": [tool], "nextCursor": str(id)})
    elif request["method"] == "tools/call":
        send(id=id, result=call(id))
if mode in ("stubborn", "deaf"):
    time.sleep(120)
