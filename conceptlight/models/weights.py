"""A backbone's weights from a local file: all of them, or an error."""

import hashlib
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from conceptlight.errors import InputError, some_of
from conceptlight.models.torchvision_names import in_timms_names

_NESTS = ("state_dict", "model_state_dict", "model")
_WRAPPERS = ("module.", "_orig_mod.", "model.")
_HEADS = {"fc", "head", "classifier", "AuxLogits"}


def weights_digest(path: Path) -> str:
    with _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def load_weights(network: Any, path: Path, *, with_classifier: bool = False) -> None:
    """Load the file into a timm model that has no classifier, and give it the file's if asked.

    The file may lack a head that is frozen, since no result depends on that.
    """
    state = min(_spellings(unwrapped(read_tensors(path)), network), key=lambda each: len(_misfits(each, network)))
    if with_classifier and not _misfits(state, network):
        key = f"{network.pretrained_cfg['classifier']}.weight"
        if key not in state:
            raise InputError(f"backbone.weights: {path} holds no classifier ({key}). Set dense.epochs to 1 or more.")
        network.reset_classifier(len(state[key]))
    if misfits := _misfits(state, network):
        raise InputError(
            f"backbone.weights: {path} does not fit {network.pretrained_cfg['architecture']}: {some_of(misfits, 3)}. "
            "Set backbone.name and backbone.options to the network that it was saved from."
        )
    own = network.state_dict()
    fitting = {key: value for key, value in state.items() if key in own and value.shape == own[key].shape}
    if broken := [key for key, value in fitting.items() if not value.float().isfinite().all()]:
        raise InputError(f"backbone.weights: {path} has values that are not finite in {broken[0]}. Use another file.")
    network.load_state_dict(own | fitting)


def load_exactly(network: nn.Module, state: dict[str, Tensor], source: str, remedy: str) -> None:
    """For a network of which nothing more is known: every tensor must have its place, and every place its tensor."""
    own = network.state_dict()

    def misfits(state: dict[str, Tensor]) -> list[str]:
        return [
            *(
                f"{key} is {list(state[key].shape)} and not {list(own[key].shape)}"
                for key in own
                if key in state and state[key].shape != own[key].shape
            ),
            *(f"{key} is missing" for key in own if key not in state and not key.endswith("num_batches_tracked")),
            *(f"{key} has no place" for key in state if key not in own),
        ]

    state = min(state, unwrapped(state), key=lambda each: len(misfits(each)))
    if found := misfits(state):
        raise InputError(f"{source} does not fit the network: {some_of(found, 3)}. {remedy}")
    network.load_state_dict(own | state)


@contextmanager
def _opened(path: Path, key: str = "backbone.weights") -> Iterator[BufferedReader]:
    try:
        if not path.expanduser().is_file():
            raise InputError(f"{key}: {path} is not a file. Name a safetensors or torch file of weights.")
        with path.expanduser().open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{key}: cannot read {path} ({error.strerror}). Mend its permissions.") from error


def read_tensors(path: Path, key: str = "backbone.weights") -> dict[str, Tensor]:
    """A state dict on the CPU, from a safetensors or torch file. `key` is where the path was given."""
    content: Any
    with _opened(path, key) as file:
        is_safetensors = file.read(9)[8:] == b"{"
        file.seek(0)
        try:
            # timm's training script stores its arguments beside the weights.
            with torch.serialization.safe_globals([Namespace]), warnings.catch_warnings(action="ignore"):
                content = (
                    safetensors.torch.load(file.read())
                    if is_safetensors
                    else torch.load(file, map_location="cpu", weights_only=True)
                )
        except Exception as error:  # Damaged pickles and archives raise errors of any kind.
            raise InputError(
                f"{key}: {path} is damaged, or holds objects other than tensors, which could run code. "
                "Copy it again, or save the model's state_dict() alone."
            ) from error
    for nest in _NESTS:
        if isinstance(content, Mapping) and isinstance(content.get(nest), Mapping):
            content = content[nest]
    entries = content.items() if isinstance(content, Mapping) else ()
    state = {str(name): value for name, value in entries if isinstance(value, Tensor)}
    if not state:
        raise InputError(f"{key}: {path} holds no named tensors. Save the model's state_dict().")
    return state


def unwrapped(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Without the prefixes that DDP, torch.compile and LightningModules add."""
    while wrapper := next((each for each in _WRAPPERS if any(key.startswith(each) for key in state)), None):
        state = {key.removeprefix(wrapper): value for key, value in state.items()}
    return state


def _spellings(state: dict[str, Tensor], network: Any) -> Iterator[dict[str, Tensor]]:
    """As it is, in timm's names, and after timm's own filter, which knows authors' files and resizes Swin's windows."""
    yield state
    yield (state := in_timms_names(state, network.pretrained_cfg["architecture"]))
    if adapt := getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None):
        # It is not written for the weights of another network.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            state = adapt(dict(state), network)
        yield state


def _misfits(state: Mapping[str, Tensor], network: Any) -> list[str]:
    def top(key: str) -> str:
        return key.partition(".")[0]

    own, buffers = network.state_dict(), dict(network.named_buffers())
    in_use = {top(key) for key, parameter in network.named_parameters() if parameter.requires_grad}
    idle = {top(key) for key, _ in network.named_parameters()} - in_use
    classifier = network.pretrained_cfg["classifier"] or ()
    heads = _HEADS | idle | {top(name) for name in ([classifier] if isinstance(classifier, str) else classifier)}
    needed = [key for key in own if top(key) not in idle and not key.endswith("num_batches_tracked")]
    return [
        *(
            f"{key} is {list(state[key].shape)} and not {list(own[key].shape)}"
            for key in needed
            if key in state and state[key].shape != own[key].shape
        ),
        *(f"{key} is missing" for key in needed if key not in state),
        # ResNet-34's file holds everything that ResNet-18 needs.
        *(f"{key} has no place" for key in state if key not in own and key not in buffers and top(key) not in heads),
    ]
