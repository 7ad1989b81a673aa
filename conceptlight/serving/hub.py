"""A model from the Hugging Face Hub, where someone has uploaded its `model/` folder."""

import re
from pathlib import Path

from conceptlight.errors import InputError, first_line
from conceptlight.models.loading_errors import is_download_failure

_NAME = re.compile(r"(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w.-]+))?", re.ASCII)
_OUR_FILES = ["*.json", "*.safetensors", "*.csv"]  # So no code is ever fetched.
_OF_OUR_FOLDERS = re.compile(r"runs/.*|.*/model")


def is_on_the_hub(path: Path) -> bool:
    """Whether it reads as `owner/name`. A mistyped folder is not looked for there, where anyone may have taken it."""
    text = path.as_posix()
    return bool(_NAME.fullmatch(text)) and not _OF_OUR_FOLDERS.fullmatch(text) and not path.parent.exists()


def downloaded(path: Path) -> Path:
    """The folder in the Hub's cache, which serves without a network from then on."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    found = _NAME.fullmatch(path.as_posix())
    assert found is not None
    name, revision = found["name"], found["revision"]
    try:
        hf_hub_download(name, "model.json", revision=revision)  # Another kind of model may be very large.
        return Path(str(snapshot_download(name, revision=revision, allow_patterns=_OUR_FILES)))
    except RemoteEntryNotFoundError as error:
        raise InputError(
            f"{name} on the Hugging Face Hub has no model.json, so it is no model of conceptlight's. "
            "Upload the contents of RUN/model/ there."
        ) from error
    except Exception as error:
        remedy = "the connection" if is_download_failure(error) else "the name, and for a private model HF_TOKEN"
        raise InputError(
            f"There is no folder {path}, and the Hugging Face Hub gave no such model ({first_line(error):.80}). "
            f"Check {remedy}."
        ) from error
