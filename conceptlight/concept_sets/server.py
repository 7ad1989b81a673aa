"""An OpenAI-compatible server, asked from several threads that share one pace.

The openai package repeats the requests that fail. But it holds back only the thread that met a rate limit, would repeat
a request to a wrong address or with no credit, and takes any body for a reply. So each attempt goes through `_attempt`.
"""

import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import httpx2
import openai

from conceptlight.concept_sets.messages import Deliver, Reply, Request
from conceptlight.concept_sets.replies import one_line
from conceptlight.concept_sets.settings import ModelSettings
from conceptlight.errors import InputError

log = logging.getLogger("conceptlight")

_PAUSE_WORTH_A_LINE = 5.0
_SECONDS_FOR_LAST_REPLIES = 3.0
_SHORTEST_REAL_KEY = 8  # A placeholder such as "x" would be found in every reply.
_PASSING = (408, 409, 429)
_NO_CREDIT = "insufficient_quota"
_OUT_OF_ROOM = re.compile(r"max_\w*tokens (?:or model output limit )?was reached")
_GO_ON = "The answers so far are kept: repeat the command to go on."


class _Pace:
    """When the next request may start."""

    def __init__(self, requests_per_minute: float | None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next, self._lock = 0.0, threading.Lock()

    def hold_all(self, seconds: float) -> None:
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)

    def wait(self, stop: threading.Event) -> None:
        while not stop.is_set():
            with self._lock:
                if (left := self._next - (now := time.monotonic())) <= 0:
                    self._next = now + self._gap
                    return
            stop.wait(left)
        raise InterruptedError  # The openai package does not repeat after it.


class _HttpClient(openai.DefaultHttpxClient):
    def __init__(self, attempt: Callable[[Callable[[], httpx2.Response]], httpx2.Response]) -> None:
        super().__init__()
        self._attempt = attempt

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return self._attempt(partial(super().send, request, **options))


class Server:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._key = _key_from(settings.api_key_env)
        self._pace, self._stop = _Pace(settings.requests_per_minute), threading.Event()
        self._client = openai.OpenAI(
            base_url=settings.base_url,
            api_key=self._key or "none",
            timeout=settings.timeout,
            max_retries=settings.retries,
            on_retry=self._before_retry,
            http_client=_HttpClient(self._attempt),
        )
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
        waiting, errors = list(reversed(numbered)), list[Exception]()
        self._stop = stop = threading.Event()

        def work() -> None:
            try:
                while not stop.is_set():
                    try:
                        index, request = waiting.pop()
                    except IndexError:
                        return
                    deliver(index, self._ask(request))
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

    def _attempt(self, send: Callable[[], httpx2.Response]) -> httpx2.Response:
        """The openai package repeats after an error of httpx2, and not after an InputError."""
        self._pace.wait(self._stop)
        try:
            response = send()
        except httpx2.ConnectError as error:
            if self._has_answered:
                raise
            reason = self._quoted(str(error))
            raise self._error(f"cannot be reached ({reason}). Start it, or check llm.base_url.") from None
        if response.is_success:
            self._reply_in(response.text)
        elif _NO_CREDIT in response.text:
            response.headers["x-should-retry"] = "false"
        return response

    def _before_retry(self, event: openai.RetryEvent) -> None:
        if event.status_code == 429 or event.server_delay:
            self._pace.hold_all(event.planned_delay)
        if event.planned_delay >= _PAUSE_WORTH_A_LINE:
            reason = f"status {event.status_code}" if event.reason == "http" else f"a {event.reason} error"
            log.warning("Trying again in %.0f seconds, after %s.", event.planned_delay, reason)

    def _ask(self, request: Request) -> Reply:
        fields = {**self.parameters, self._limit_name: request.max_tokens}
        messages: Any = request.messages
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=str(self._settings.model), messages=messages, extra_body=fields
            )
        except openai.APITimeoutError:
            reason = f"no reply in {self._settings.timeout:g} seconds. Raise llm.timeout or lower llm.concurrency"
            raise self._given_up(reason) from None
        except openai.APIConnectionError as error:
            raise self._given_up(self._quoted(str(error.__cause__ or error))) from None
        except openai.APIStatusError as error:
            return self._after_refusal(error, fields) or self._ask(request)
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
            raise httpx2.DecodingError(f"its reply is no chat completion ({self._quoted(body) or 'empty'})") from None
        self._has_answered = True
        if len(self._key) >= _SHORTEST_REAL_KEY:
            text = text.replace(self._key, "***")
        return Reply(text, is_cut_off, model=self._quoted(str(content.get("model") or "")))

    def _after_refusal(self, error: openai.APIStatusError, sent: Mapping[str, Any]) -> Reply | None:
        """None if the request is to be sent again in a form that this server takes."""
        status, body = error.status_code, error.body
        said = str((body.get("message") or body.get("detail") or body) if isinstance(body, dict) else body or "")
        reason = f"status {status}, {self._quoted(said) or 'with no reason'}"
        if error.code == _NO_CREDIT:
            raise self._error(f"has no credit left for this key ({reason}). {_GO_ON}") from None
        if status in _PASSING or status >= 500:
            if pause := error.response.headers.get("retry-after"):
                reason += f" (Retry-After: {self._quoted(pause)})"
            slower = ". Lower llm.concurrency, or set llm.requests_per_minute" * (status == 429)
            raise self._given_up(reason + slower) from None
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

    def _given_up(self, reason: str) -> InputError:
        return self._error(f"failed on one request: {reason}. {_GO_ON}")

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
