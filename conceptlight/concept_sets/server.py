"""An OpenAI-compatible server, asked from several threads that share one pace.

The openai package can retry, but each request for itself: the others would go on into a rate limit.
"""

import json
import logging
import math
import os
import random
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from conceptlight.concept_sets.messages import Deliver, Reply, Request
from conceptlight.concept_sets.replies import one_line
from conceptlight.concept_sets.settings import ModelSettings
from conceptlight.errors import InputError

log = logging.getLogger("conceptlight")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_LONGEST_DEMANDED_PAUSE = 600.0
_PAUSE_WORTH_A_LINE = 8.0
_SECONDS_FOR_LAST_REPLIES = 3.0
_SHORTEST_REAL_KEY = 8  # A placeholder such as "x" would be found in every reply.
_PASSING = (408, 409, 429)
_OUT_OF_ROOM = re.compile(r"max_\w*tokens (?:or model output limit )?was reached")
_GO_ON = "The answers so far are kept: repeat the command to go on."


class _SetbackError(Exception):
    """A failure that may pass. `pause` is the seconds that the server asked for."""

    def __init__(self, reason: str, pause: float | None = None, *, is_rate_limit: bool = False) -> None:
        super().__init__(reason)
        self.pause, self.is_rate_limit = pause, is_rate_limit


class _Pace:
    """When the next request may start."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next, self._lock = 0.0, threading.Lock()

    def hold_all(self, seconds: float) -> None:
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)

    def wait(self, stop: threading.Event) -> bool:
        """False if `stop` came first."""
        while not stop.is_set():
            with self._lock:
                if (left := self._next - (now := time.monotonic())) <= 0:
                    self._next = now + self._gap
                    return True
            stop.wait(left)
        return False


class Server:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._key = _key_from(settings.api_key_env)
        self._client = openai.OpenAI(
            base_url=settings.base_url, api_key=self._key or "none", timeout=settings.timeout, max_retries=0
        )
        self._pace = _Pace(settings.requests_per_minute)
        self._has_answered = False
        # Ollama ignores the limit's newer name, and OpenAI's reasoning models refuse the older one.
        self._limit_name = "max_tokens"
        self.parameters: dict[str, Any] = {"temperature": 0, **settings.options}

    def send(self, requests: Sequence[Request], deliver: Deliver) -> None:
        numbered = list(enumerate(requests))
        if not self._has_answered:  # Alone, so that a wrong key or name costs one request.
            self._send_together(numbered[:1], deliver)
            del numbered[:1]
        self._send_together(numbered, deliver)

    def _send_together(self, numbered: Sequence[tuple[int, Request]], deliver: Deliver) -> None:
        waiting, stop, errors = list(reversed(numbered)), threading.Event(), list[Exception]()

        def work() -> None:
            try:
                while True:
                    try:
                        index, request = waiting.pop()
                    except IndexError:
                        return
                    if (reply := self._persist(request, stop)) is None:
                        return
                    deliver(index, reply)
            except Exception as error:
                errors.append(error)
                stop.set()

        # A pool's threads would keep an interrupted program alive until their requests time out.
        threads = [threading.Thread(target=work, daemon=True) for _ in numbered[: self._settings.concurrency]]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        finally:
            stop.set()
            deadline = time.monotonic() + _SECONDS_FOR_LAST_REPLIES  # Those under way are paid for.
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(deadline - time.monotonic(), 0))
        if errors:
            raise errors[0]

    def _persist(self, request: Request, stop: threading.Event) -> Reply | None:
        """None if `stop` is set first."""
        failures = 0
        while self._pace.wait(stop):
            try:
                if (reply := self._ask(request)) is not None:
                    return reply
            except _SetbackError as setback:
                failures += 1
                stop.wait(self._pause_after(setback, failures))
        return None

    def _pause_after(self, setback: _SetbackError, failures: int) -> float:
        if failures > self._settings.retries:
            slower = " Lower llm.concurrency, or set llm.requests_per_minute." * setback.is_rate_limit
            raise self._error(f"failed {failures} times on one request: {setback}.{slower} {_GO_ON}") from None
        growing = min(_FIRST_PAUSE * 2 ** min(failures - 1, 20), _LONGEST_PAUSE) * random.uniform(0.75, 1)
        pause = max(growing, setback.pause or 0)
        if pause > _LONGEST_DEMANDED_PAUSE:
            raise self._error(f"asks to be left alone for {pause / 60:.0f} minutes: {setback}. {_GO_ON}") from None
        if setback.is_rate_limit or setback.pause:
            self._pace.hold_all(pause)
        if pause >= _PAUSE_WORTH_A_LINE:
            log.warning("Trying again in %.0f seconds, after: %s.", pause, self._quoted(str(setback)))
        return pause

    def _ask(self, request: Request) -> Reply | None:
        """None if the request is to be sent again in a form that this server takes."""
        fields = {**self.parameters, self._limit_name: request.max_tokens}
        messages: Any = request.messages
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=str(self._settings.model), messages=messages, extra_body=fields
            )
        except openai.APITimeoutError:
            seconds = self._settings.timeout
            raise _SetbackError(
                f"no reply in {seconds:g} seconds. Raise llm.timeout or lower llm.concurrency"
            ) from None
        except openai.APIConnectionError as error:
            reason = self._quoted(str(error.__cause__ or error))
            # A server that took the connection and then dropped it is there.
            if not self._has_answered and type(error.__cause__).__name__ == "ConnectError":
                raise self._error(f"cannot be reached ({reason}). Start it, or check llm.base_url.") from None
            raise _SetbackError(reason) from None
        except openai.APIStatusError as error:
            return self._after_refusal(error, fields)
        return self._reply_in(response.text)

    def _reply_in(self, body: str) -> Reply:
        try:
            content = json.loads(body)
            choice = content["choices"][0]
            text = choice["message"].get("content") or ""
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text)
            is_cut_off = choice.get("finish_reason") in ("length", "content_filter")
            text = text.lstrip("\ufeff")
        except (ValueError, LookupError, TypeError, AttributeError):
            if not self._has_answered and body.lstrip().startswith("<"):
                raise self._error("sent a web page. Check llm.base_url, which usually ends in /v1.") from None
            raise _SetbackError(f"its reply is no chat completion ({self._quoted(body) or 'it is empty'})") from None
        self._has_answered = True
        if len(self._key) >= _SHORTEST_REAL_KEY:
            text = text.replace(self._key, "***")
        return Reply(text, is_cut_off, model=self._quoted(str(content.get("model") or "")))

    def _after_refusal(self, error: openai.APIStatusError, sent: Mapping[str, Any]) -> Reply | None:
        status, body = error.status_code, error.body
        said = str((body.get("message") or body.get("detail") or body) if isinstance(body, dict) else body or "")
        reason = f"status {status}, {self._quoted(said) or 'with no reason'}"
        if error.code == "insufficient_quota":
            raise self._error(f"has no credit left for this key ({reason}). {_GO_ON}") from None
        if status in _PASSING or status >= 500:
            raise _SetbackError(reason, _demanded_pause(error.response.headers), is_rate_limit=status == 429) from None
        if error.code == "content_filter":  # It concerns this question alone.
            return Reply(f"(refused: {reason})")
        if status == 400 and _OUT_OF_ROOM.search(said):  # OpenAI's word for a budget that went on reasoning alone.
            self._has_answered = True
            return Reply("", is_cut_off=True)
        if status == 400 and "max_completion_tokens" in said and "max_tokens" in sent:
            self._limit_name = "max_completion_tokens"
            return None
        if status == 400 and "temperature" in said and "temperature" in sent.keys() - self._settings.options.keys():
            log.warning("The server refuses temperature 0, so its answers may vary from run to run.")
            self.parameters = dict(self._settings.options)
            return None
        if status in (401, 403):
            name = self._settings.api_key_env
            remedy = f"Check the key in ${name}." if self._key else f"Put its key in ${name}."
        else:
            remedy = "Check llm.model, and llm.base_url, which usually ends in /v1."
        raise self._error(f"refused the request ({reason}). {remedy}") from None

    def _error(self, what: str) -> InputError:
        return InputError(f"The server at {self._settings.base_url} {what}")

    def _quoted(self, text: str) -> str:
        """Some servers repeat the key that they refuse."""
        return one_line(text.replace(self._key, "***") if len(self._key) > 3 else text)[:300].rstrip(".")


def _key_from(variable: str) -> str:
    """No message quotes `variable`, in case the key itself was given."""
    key = os.environ.get(variable, "").strip()
    if not key and variable != ModelSettings.api_key_env:
        raise InputError("llm.api_key_env must be the name of an environment variable, and that one is not set.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in ${variable} holds a line break or a letter that no key has. Set it again.")
    return key


def _demanded_pause(headers: Mapping[str, str]) -> float | None:
    """In seconds. Retry-After is a number of them or a date."""
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(pause := float(headers[name]) / scale):
                return pause
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
