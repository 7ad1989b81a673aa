"""Which language model answers, and how it is reached."""

import json
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from conceptlight.errors import InputError, require_at_least

_OURS = ("model", "messages", "stream", "max_tokens", "max_completion_tokens", "n")


@dataclass(frozen=True)
class ModelSettings:
    """The language model.

    Args:
        model: Its name on the server. Without base_url, a Hugging Face chat model or its folder, which runs here.
        base_url: An OpenAI-compatible server. The address usually ends in /v1.
        api_key_env: The environment variable that holds the server's key, if it needs one.
        concurrency: Requests at a time. For a local model, the batch size.
        requests_per_minute: Send no more than this. A server's own calls to wait are obeyed too.
        timeout: Seconds to wait for a reply.
        retries: How often a request is repeated after a timeout, a rate limit or a server's error.
        max_tokens: The least room for a reply. A model that reasons first needs a thousand or more.
        options: Further fields for each request to the server, such as {"reasoning_effort": "low"}.
    """

    model: str | None = None
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    concurrency: int = 8
    requests_per_minute: float | None = None
    timeout: float = 120.0
    retries: int = 14  # Their pauses outlast a rate limit of a minute.
    max_tokens: int | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.model:
            raise InputError(
                "No language model was named. Pass --llm.base_url URL --llm.model NAME for a server, "
                "or --llm.model alone for a Hugging Face chat model that runs here."
            )
        require_at_least(1, {"llm.concurrency": self.concurrency, "llm.max_tokens": self.max_tokens})
        require_at_least(0.01, {"llm.requests_per_minute": self.requests_per_minute, "llm.timeout": self.timeout})
        require_at_least(0, {"llm.retries": self.retries})
        try:
            json.dumps(vars(self), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"The llm settings must be plain JSON values, with finite numbers ({error}).") from error
        if taken := [key for key in _OURS if key in self.options]:
            raise InputError(f"llm.options cannot set {taken[0]}, which each request sets itself. Remove it.")
        if self.base_url is not None:
            _check_address(self.base_url)
        elif self.options or self.requests_per_minute:
            raise InputError("llm.options and llm.requests_per_minute are for a server. Name one as llm.base_url.")


def _check_address(url: str) -> None:
    """No message quotes it, since it may hold a key."""
    try:
        parts = urlsplit(url)
        is_an_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_an_address = False
    if not is_an_address or not url.isprintable() or " " in url:
        raise InputError("llm.base_url must have the form http://HOST:PORT/v1 or https://HOST/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "llm.base_url is written to the record, so it cannot hold a password or a query. "
            "Put the key in the environment variable that llm.api_key_env names."
        )
