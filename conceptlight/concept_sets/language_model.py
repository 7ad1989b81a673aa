"""Questions to a language model: from the cache if it can, and again if a reply is of no use."""

import hashlib
import json
import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from conceptlight.concept_sets.answer_cache import AnswerCache
from conceptlight.concept_sets.messages import Backend, Reply, Request
from conceptlight.concept_sets.settings import ModelSettings
from conceptlight.errors import InputError
from conceptlight.progress import progress_bar

log = logging.getLogger("conceptlight")

T = TypeVar("T")

ATTEMPTS = 3
_MORE_ROOM = 3
_ROOM_TO_REASON = 2000
_TRIAL = 8
_CUT_OFF = " (cut off)"


@dataclass(frozen=True)
class Question(Generic[T]):
    """A request, and what to make of its reply.

    Attributes:
        about: What to call it in messages.
        read: The answer in a reply, or None.
        reminder: Is added when it is asked again, since at temperature 0 the same words get the same reply.
    """

    about: str
    request: Request
    read: Callable[[Reply], T | None]
    reminder: str


class LanguageModel:
    """A model on a server or in this process. Neither is touched until an answer is missing from the cache.

    Args:
        cache: The file that keeps the answers.
        settings: The command's `llm.*` keys.

    Attributes:
        unanswered: Each question that got no usable reply, with the last one that it did get.
    """

    def __init__(
        self,
        model: str | None,
        base_url: str | None = None,
        *,
        cache: str | os.PathLike[str] | None = None,
        progress: bool = True,
        **settings: Any,
    ) -> None:
        self._settings = ModelSettings(model, base_url, **settings)
        self._cache = AnswerCache(None if cache is None else Path(cache).expanduser())
        self._identity = [model, base_url and base_url.rstrip("/"), self._settings.options]
        self._progress = progress
        self._backend: Backend | None = None
        self._lock = threading.Lock()
        self._names: set[str] = set()
        self._n_replies = 0
        self._given_up: dict[str, str] = {}
        self.unanswered: dict[str, str] = {}

    def ask(
        self, questions: Sequence[Question[T]], title: str, *, report: bool = True, proven: bool = False
    ) -> list[T | None]:
        """None for a question without an answer. With `report`, those are warned of and kept in `unanswered`.

        Args:
            proven: The model has answered others like these, so a few failures do not mean that it cannot.
        """
        keys = [self._key(question) for question in questions]
        missing = {key: q for key, q in zip(keys, questions, strict=True) if self._cached(key, q) is None}
        pending = [(key, question) for key, question in missing.items() if key not in self._given_up]
        with progress_bar(title, show=self._progress and bool(pending), total=len(pending), unit="answer") as bar:
            # A model that cannot answer in this form is found out on a few questions, not on thousands.
            is_unproven = not proven and len(pending) == len(set(keys)) > _TRIAL
            spread = {step * (len(pending) - 1) // (_TRIAL - 1) for step in range(_TRIAL)} if is_unproven else set()
            trial = [pending[place] for place in sorted(spread)]
            rest = [each for place, each in enumerate(pending) if place not in spread]
            if trial and not self._insist(trial, bar):
                raise self._hopeless(*trial[0])
            self._insist(rest, bar)
        failed = {missing[key].about: self._given_up[key] for key in missing if key in self._given_up}
        if report and (new := [about for about in failed if about not in self.unanswered]):
            self.unanswered |= failed
            log.warning(
                "%d of %d questions got no usable reply in %d attempts. To %s, the last was %r.%s",
                *(len(new), len(questions), ATTEMPTS, new[0], failed[new[0]]),
                f" {self._more_room()}" * failed[new[0]].endswith(_CUT_OFF),
            )
        return [self._cached(key, question) for key, question in zip(keys, questions, strict=True)]

    def count_missing(self, questions: Sequence[Question[T]]) -> int:
        """How many requests `ask` would start with."""
        return len({key for question in questions if self._cached(key := self._key(question), question) is None})

    def describe(self) -> dict[str, Any]:
        """For the record. `decoding` is None if every answer came from the cache."""
        return {
            **{key: value for key, value in asdict(self._settings).items() if key != "api_key_env"},
            "answered_by": sorted(self._names - {""}),
            "decoding": self._backend.parameters if self._backend else None,
            "replies_in_last_run": self._n_replies,
        }

    def _key(self, question: Question[T]) -> str:
        return hashlib.sha256(json.dumps([self._identity, question.request.turns], sort_keys=True).encode()).hexdigest()

    def _cached(self, key: str, question: Question[T]) -> T | None:
        if (reply := self._cache.get(key)) is None:
            return None
        self._names.add(reply.model)
        return question.read(reply)

    def _insist(self, pending: Sequence[tuple[str, Question[T]]], bar: Any) -> int:
        """Returns how many were answered."""
        left, last_replies = pending, dict[str, str]()

        def deliver(index: int, reply: Reply) -> None:
            key, question = left[index]
            with self._lock:
                self._n_replies += 1
                if question.read(reply) is None:
                    last_replies[key] = reply.text[:200] + _CUT_OFF * reply.is_cut_off
                else:
                    self._cache.add(key, question.about, reply)
                    bar.update()

        for attempt in range(ATTEMPTS):
            if left:
                self._connected().send([self._request(question, attempt) for _, question in left], deliver)
                left = [(key, question) for key, question in left if self._cached(key, question) is None]
        self._given_up |= {key: last_replies[key] for key, _ in left}
        return len(pending) - len(left)

    def _request(self, question: Question[T], attempt: int) -> Request:
        *before, last = question.request.turns
        room = max(question.request.max_tokens * _MORE_ROOM**attempt, self._settings.max_tokens or 0)
        return replace(question.request, turns=(*before, last + question.reminder * bool(attempt)), max_tokens=room)

    def _connected(self) -> Backend:
        if self._backend is None and self._settings.base_url:
            from conceptlight.concept_sets.server import Server

            self._backend = Server(self._settings)
        elif self._backend is None:
            from conceptlight.concept_sets.local import LocalModel

            self._backend = LocalModel(self._settings)
        return self._backend

    def _hopeless(self, key: str, question: Question[T]) -> InputError:
        last = self._given_up[key]
        # A model that was cut off before its first word has not shown that it cannot answer.
        otherwise = " Otherwise choose another llm.model, or ask one question a request." * (last != _CUT_OFF)
        return InputError(
            f"{self._settings.model} gave no usable reply to any of the first {_TRIAL} questions, in {ATTEMPTS} "
            f"attempts each. To {question.about}, the last was {last!r}. {self._more_room()}{otherwise}"
        )

    def _more_room(self) -> str:
        room = max(_ROOM_TO_REASON, _MORE_ROOM * (self._settings.max_tokens or 0))
        return f"If it reasons before it answers, pass --llm.max_tokens {room}."
