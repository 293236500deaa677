"""The unreliable outside: a model server, and services that count what was done to them."""

import json
import random
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model_server import Raw

_REFUSALS = {"service refuses": 503, "service asks for 20 days": 429}
HANG_SECONDS = 5  # Longer than the steps' timeouts.


class Dice:
    """A request's fault depends on the seed, what it is about and how often that was asked, not on timing."""

    def __init__(self, seed):
        self.seed, self.calm, self.rolled, self._asked = seed, False, Counter(), Counter()

    def roll(self, about, odds):
        self._asked[about] += 1
        roll = random.Random(f"{self.seed} {about} {self._asked[about]}").random()
        for fault, chance in odds.items():
            if not self.calm and (roll := roll - chance) < 0:
                self.rolled[fault] += 1
                return fault
        return None


def unreliable_model(dice):
    faults = {
        "model hangs": Raw(504),
        "model refuses": Raw(500),
        "model refuses the key": Raw(401),
        "model rate-limits": Raw(429, headers={"Retry-After": "0.3"}),
        "model truncates": Raw(text='{"text": "Than', finish_reason="length"),
        "model returns garbage": Raw(text="<html>"),
    }

    def answer(asked):
        order = re.search(r"order-\d+", asked.text)[0]
        if fault := dice.roll((asked.state, order), dict.fromkeys(faults, 0.03)):
            time.sleep(HANG_SECONDS if fault == "model hangs" else 0)
            return faults[fault]
        # As a real model would, it tries again when it is told that its call failed.
        if asked.state == "clerk" and not re.search("^done$|The tool ran", asked.text, re.MULTILINE):
            return _call("charge" if "looked" in asked.text else "look", order)
        return {"text": "Thanks.", "confidence": 1}

    return answer


def _call(tool, order):
    function = {"name": tool, "arguments": json.dumps({"order": order})}
    return Raw(tool_calls=[{"id": "call", "type": "function", "function": function}], finish_reason="tool_calls")


class World(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, dice):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.dice, self.landed, self.keys, self.lock = dice, Counter(), set(), threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, self.server.landed[self.path])

    def do_POST(self):
        world, (path, _, key) = self.server, self.path.partition("?")
        odds = {"service refuses": 0.04, "write lands, caller times out": 0.04, "write lands, caller sees 500": 0.04}
        odds |= {"write lands, task exits": 0.01, "result holds a NUL": 0.005, "service asks for 20 days": 0.0005}
        with world.lock:
            fault = world.dice.roll(path, odds)
            if fault not in _REFUSALS and not (key and key in world.keys):
                world.keys.add(key)
                world.landed[path] += 1
        time.sleep(HANG_SECONDS if fault == "write lands, caller times out" else 0)
        status = (_REFUSALS | {None: 200, "result holds a NUL": 200, "write lands, task exits": 418}).get(fault, 500)
        self._answer(status, "do\0ne" if fault == "result holds a NUL" else "done")

    def _answer(self, status, value):
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

    def log_message(self, *_):
        pass
