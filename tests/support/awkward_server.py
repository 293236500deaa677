"""An MCP server with no SDK, so that it can break every rule: `python awkward_server.py [TOOLS.json]`.

It keeps a basket for each session. `AwkwardEndpoint` serves the same tools over HTTP.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

NAMES = "add basket answer fail promise huge transfer hang die flood endless"
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES.split()]
TOOLS[NAMES.split().index("promise")]["outputSchema"] = {"type": "object", "required": ["total"]}
PRINTING = threading.Lock()


def text(words):
    return {"result": {"content": [{"type": "text", "text": words}]}}


def call(basket, name, given):
    match name:
        case "add":
            basket.append(given["item"])
            return text("Added.")
        case "basket":
            return text(json.dumps(basket))
        case "answer":
            return {"result": given}
        case "fail":
            return {"error": {"code": given.get("code", -32603), "message": "The index is rebuilding."}}
        case "promise":
            return {"result": {"content": [], "structuredContent": {"sum": 1}}}
        case "huge":
            return text("x" * given["size"])
        case "transfer":
            Path(given["log"]).write_text("debit")
            while not Path(given["log"] + ".go").exists():
                time.sleep(0.02)
            return text("credit")
        case "hang":
            time.sleep(30)
        case "die":
            subprocess.Popen(["sleep", "30"])  # It keeps the output open.
            print("Out of memory.", file=sys.stderr, flush=True)
            os._exit(3)
        case "flood":
            notice = json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "x"}})
            with PRINTING:
                print(f"{notice}\nnot a message\n" * 100_000, flush=True)
            print("noise " * 1_000_000, file=sys.stderr, flush=True)
    return text(f"{name} got {json.dumps(given, ensure_ascii=False)}")


def reply(basket, tools, request):
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "awkward", "version": "1"}}
            answer = {"result": {"protocolVersion": "2025-06-18"} | about}
        case "tools/list":
            answer = {"result": {"tools": tools}}
        case "tools/call":
            answer = call(basket, request["params"]["name"], request["params"].get("arguments", {}))
        case _:
            answer = {"error": {"code": -32601, "message": "No such method."}}
    return json.dumps(answer | {"jsonrpc": "2.0", "id": request["id"]})  # The id is last, as TypeScript's SDK has it.


def serve(basket, tools, request):
    line = reply(basket, tools, request)
    with PRINTING:
        while request.get("params", {}).get("name") == "endless":
            print(line[:-1], "x" * 100_000, end="", flush=True)
        print(line, flush=True)


if __name__ == "__main__":
    if "TOKEN" in os.environ and not os.environ["TOKEN"]:
        sys.exit("TOKEN is not set")
    time.sleep(float(os.environ.get("START_SECONDS", 0)))
    listed, its_basket = json.loads(Path(sys.argv[1]).read_text()) if sys.argv[1:] else TOOLS, []
    for message in map(json.loads, sys.stdin):
        if "id" in message and "SERIAL" in os.environ:
            serve(its_basket, listed, message)
        elif "id" in message:
            threading.Thread(target=serve, args=(its_basket, listed, message), daemon=True).start()
