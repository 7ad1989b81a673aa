"""An OpenAI-compatible server on loopback that knows a few animals, and fails in whatever way a test plants."""

import json
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

ANIMALS = {
    "Black footed Albatross": ["long wings", "hooked beak", "webbed feet", "two eyes"],
    "Mallard": ["green head", "webbed feet", "flat bill", "two eyes"],
    "Robin": ["red breast", "thin legs", "Two Eyes"],
    "Kestrel": ["hooked beak", "long wings", "spotted back", "thin legs", "two eyes"],
}
CLASSES = ["001.Black_footed_Albatross", "002.Mallard", "003.Robin", "004.Kestrel"]


class Response(NamedTuple):
    """`text` is the model's, or the server's reason if the status is not 200. `raw` is a whole body."""

    text: str | None = ""
    status: int = 200
    finish: str = "stop"
    headers: tuple = ()
    delay: float = 0.0
    code: str | None = None
    raw: str | None = None


class Seen(NamedTuple):
    question: str
    body: dict
    key: str
    time: float


def has(subject, concept, world=ANIMALS):
    return any(
        name.lower() in subject.lower() and concept.lower() in map(str.lower, own) for name, own in world.items()
    )


def right_answer(question, world):
    if found := re.match(r'Which visible features help to recognise "(.*)" in a photo', question):
        own = next((own for name, own in world.items() if name.lower() in found[1].lower()), ["plain surface"])
        return "\n".join(f"- {concept}" for concept in own)
    if found := re.search(r'\nCaption: "(.*)"', question):
        things = [name for name in (*world, "fence") if name.lower() in found[1].lower()]
        return "\n".join(f"- {name}" for name in things or ["none"])
    if question.startswith("What kind of thing"):
        return "- Bird"
    if question.startswith('Which parts of "bird"'):
        return "1. **Wing**\n2. bird tail\n3. beak\n4. leg"
    subject = re.search(r'Does the (.*) usually|the caption "(.*?)"', question)
    numbered = re.findall(r'^(\d+)\. "(.*)"$', question, re.MULTILINE)

    def word(concept):
        return "Yes" if has(subject[1] or subject[2], concept, world) else "No"

    if numbered:
        return "\n".join(f"{number}. {word(concept)}" for number, concept in numbered)
    return word(re.search(r'(?:attribute|Is) "(.*?)"(?:\?| likely)', question)[1])


class MockServer(ThreadingHTTPServer):
    """`fault(question, times_asked_before, right_answer)` gives a `Response`, or None for the right answer."""

    request_queue_size = 64

    def __init__(self, fault, world):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.fault, self.world = fault, world
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.seen, self.asked, self.lock = [], Counter(), threading.Lock()
        self.busy = self.most_busy = 0


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        question = re.sub(r"\n(Write the|Reply with a single) .*", "", body["messages"][-1]["content"])
        with server.lock:
            server.seen.append(Seen(question, body, self.headers["Authorization"], time.monotonic()))
            right = right_answer(question, server.world)
            response = (server.fault and server.fault(question, server.asked[question], right)) or Response(right)
            server.asked[question] += 1
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        time.sleep(response.delay)
        with server.lock:
            server.busy -= 1
        if not response.status:  # It hangs up.
            return
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": response.text},
            "finish_reason": response.finish,
        }
        content = {"model": body["model"], "choices": [choice]}
        if response.status != 200:
            content = {"error": {"message": response.text, "code": response.code}}
        data = (json.dumps(content) if response.raw is None else response.raw).encode()
        with suppress(ConnectionError):  # The client has timed out.
            self.send_response(response.status)
            for name, value in (("Content-Type", "application/json"), ("Content-Length", len(data)), *response.headers):
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(fault=None, world=ANIMALS):
    with MockServer(fault, world) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
