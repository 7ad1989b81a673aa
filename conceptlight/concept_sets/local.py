"""A Hugging Face chat model in this process. It writes lists greedily, and its yes or no is read from one token."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, DynamicLayer
from transformers.utils import cached_file

from conceptlight.concept_sets.messages import Deliver, Reply, Request
from conceptlight.concept_sets.settings import ModelSettings
from conceptlight.encoders.hugging_face import quietly
from conceptlight.errors import InputError, first_line
from conceptlight.models.loading_errors import remedy_for

_LEAST_SHARE = 0.1
"""Of the next token's probability. If yes and no together have less, the model is about to say something else."""


class LocalModel:
    def __init__(self, settings: ModelSettings) -> None:
        self._name, self._batch_size = str(settings.model), settings.concurrency
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        try:
            with quietly():
                self._load()
        except Exception as error:  # transformers, the hub client and its HTTP library share no base class.
            raise InputError(
                f"Cannot load the language model {self._name!r}: {first_line(error)}\n"
                f"{remedy_for(error, 'llm.model')} For a model on a server, pass llm.base_url too."
            ) from error
        self._yes, self._no = self._tokens_of("yes"), self._tokens_of("no")
        if not self._yes or not self._no:
            raise InputError(f"{self._name} has no single token for yes or for no. Choose another llm.model.")
        self.parameters = {"decoding": "greedy", "dtype": str(self._network.dtype), "device": self._device.type}

    def _load(self) -> None:
        self._tokenizer: Any = AutoTokenizer.from_pretrained(self._name, padding_side="left", trust_remote_code=False)
        if not self._tokenizer.chat_template:
            raise ValueError("it has no chat template, so it is not tuned to follow instructions")
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        # Half precision is many times slower on a processor that has to emulate it.
        has_half = self._device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            self._name, dtype="auto" if has_half else torch.float32, trust_remote_code=False, output_loading_info=True
        )
        network, report = loaded
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"its weights lack {missing[0]}")
        self._network = network.to(self._device).eval()
        folder = Path(str(cached_file(self._name, "config.json"))).parent  # The hub names it after the commit.
        self._full_name = f"{self._name}@{folder.name}" if folder.parent.name == "snapshots" else self._name

    def _tokens_of(self, word: str) -> list[int]:
        spellings = [space + each for space in ("", " ") for each in (word, word.title(), word.upper())]
        encoded = (self._tokenizer.encode(spelling, add_special_tokens=False) for spelling in spellings)
        return sorted({tokens[0] for tokens in encoded if len(tokens) == 1} - {self._tokenizer.unk_token_id})

    def send(self, requests: Sequence[Request], deliver: Deliver) -> None:
        prompts = [self._encode(request) for request in requests]
        groups = defaultdict(list)  # Yes-or-no questions of one length need no padding.
        for index, request in enumerate(requests):
            size = len(prompts[index]) if request.is_yes_or_no else request.max_tokens
            groups[request.is_yes_or_no, size].append(index)
        for (is_yes_or_no, size), indices in groups.items():
            for start in range(0, len(indices), self._batch_size):
                batch = indices[start : start + self._batch_size]
                own = [prompts[index] for index in batch]
                try:
                    with torch.inference_mode(), quietly():
                        replies = self._judge(own) if is_yes_or_no else self._write(own, size)
                except torch.OutOfMemoryError as error:
                    raise InputError(f"{self._name} ran out of memory. Lower llm.concurrency.") from error
                for index, reply in zip(batch, replies, strict=True):
                    deliver(index, reply)

    def _encode(self, request: Request) -> list[int]:
        messages = request.messages
        for message in messages:  # Within a name or a caption, such a token would end the turn.
            for special in self._tokenizer.all_special_tokens:
                message["content"] = message["content"].replace(special, f"{special[0]} {special[1:]}")
        return self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=False, return_dict=False
        )

    def _judge(self, prompts: list[list[int]]) -> list[Reply]:
        logits = self._next_logits(torch.tensor(prompts, device=self._device)).cpu().double()
        yes, no = (logits.softmax(dim=1)[:, tokens].sum(dim=1).tolist() for tokens in (self._yes, self._no))
        # With too small a share, the text is the likeliest token alone, which no reader takes for an answer.
        return [
            Reply(self._tokenizer.decode(token), True, y / (y + n) if y + n >= _LEAST_SHARE else None, self._full_name)
            for token, y, n in zip(logits.argmax(dim=1).tolist(), yes, no, strict=True)
        ]

    def _next_logits(self, tokens: Tensor) -> Tensor:
        """Most of a question is the same for the whole batch, and that start is computed once."""
        shared = int((tokens == tokens[0]).all(dim=0)[:-1].cumprod(dim=0).sum())
        cache = DynamicCache(config=self._network.config)
        # transformers 5 has renamed the argument.
        name = "cache" if "cache" in inspect.signature(self._network.forward).parameters else "past_key_values"
        with_cache = {name: cache, "use_cache": True, "logits_to_keep": 1}
        if len(tokens) > 1 and shared and all(type(layer) is DynamicLayer for layer in cache.layers):
            self._network(input_ids=tokens[:1, :shared], **with_cache)
            if cache.get_seq_length() == shared:  # A model with a memory of its own leaves it empty.
                cache.batch_repeat_interleave(len(tokens))
                return self._network(input_ids=tokens[:, shared:], **with_cache).logits[:, -1]
        return self._network(input_ids=tokens, logits_to_keep=1).logits[:, -1]

    def _write(self, prompts: list[list[int]], max_tokens: int) -> list[Reply]:
        inputs = self._tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(self._device)
        ends = self._network.generation_config.eos_token_id
        ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        written = self._network.generate(
            **inputs,
            max_new_tokens=max_tokens,
            do_sample=False,
            eos_token_id=sorted(ends),
            pad_token_id=self._tokenizer.pad_token_id,
        )
        return [
            Reply(
                self._tokenizer.decode(tokens, skip_special_tokens=True), ends.isdisjoint(tokens), None, self._full_name
            )
            for tokens in written[:, inputs["input_ids"].shape[1] :].tolist()
        ]
