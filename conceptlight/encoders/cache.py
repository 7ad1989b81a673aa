"""An encoder's tokens on disk, found by the pixels that they were computed from.

A folder belongs to one encoder, size and precision. It holds shards, which appear whole by a rename and never change,
so ranks and jobs can fill it together with no lock, and a killed job loses only the shard it was making.
A shard may also hold its images' activation codes. Approximate tokens have folders of their own, in which no reader of
exact ones looks.
"""

import logging
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from conceptlight.encoders.approximate import Precision
from conceptlight.encoders.base import ImageEncoder, Tokens
from conceptlight.errors import InputError
from conceptlight.io.files import leftovers, write_tensors

log = logging.getLogger("conceptlight")

FORMAT_VERSION = 1
_SHARD_BYTES = 128 << 20
_SHARD_IMAGES = 256
_ABANDONED_AFTER_SECONDS = 3600
_SHARD_NAME = "[0-9a-f]" * 16 + ".safetensors"


class CachedCodes(NamedTuple):
    """One kind of activation codes: its tensor's name in a shard, and its size for one image."""

    name: str
    n_bytes: int


class FeatureCache:
    """
    Args:
        dtype: That of the embeddings. The two priors are small, and stay fp32 so that no patch rounds to no mass.
        codes: If given, only the shards that hold these are served.
        precision: In which the tokens that are added were computed.
        takes_exact: Serve the exact tokens of the same dtype for an image that has none of `precision`.
    """

    def __init__(
        self,
        root: Path,
        encoder: ImageEncoder,
        dtype: torch.dtype,
        codes: CachedCodes | None = None,
        precision: Precision = "fp32",
        takes_exact: bool = False,
    ) -> None:
        exact = root / f"v{FORMAT_VERSION}-{encoder.fingerprint()[:32]}-{str(dtype).removeprefix('torch.')}"
        self.folder = exact if precision == "fp32" else exact.with_name(f"{exact.name}-by-{precision}")
        self._folders = {self.folder, exact} if takes_exact else {self.folder}
        self.precision = precision
        self.dtype = dtype
        self._codes_name, code_bytes = codes or ("", 0)
        self.has_codes = codes is not None
        n_patches = encoder.blueprint.grid[0] * encoder.blueprint.grid[1]
        n_values = encoder.width + n_patches * encoder.patch_width
        self.bytes_per_image = n_values * dtype.itemsize + 2 * n_patches * 4 + code_bytes
        self.images_per_shard = max(1, min(_SHARD_IMAGES, _SHARD_BYTES // self.bytes_per_image))
        self._places: dict[bytes, tuple[Path, int]] = {}
        self._shards: dict[Path, Any] = {}

    def refresh(self) -> None:
        """Take note of the shards that are there now."""
        for leftover, shard in leftovers(self.folder):
            with suppress(OSError):
                if shard.match(_SHARD_NAME) and leftover.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                    leftover.unlink()
        for path in sorted({path for each in self._folders for path in each.glob(_SHARD_NAME)} - self._shards.keys()):
            try:
                keys = self._shard(path).get_tensor("keys").numpy()
            except SafetensorError:
                log.warning("%s is damaged. Its images are encoded again.", path)
                with suppress(OSError):
                    path.unlink()
            except FileNotFoundError:  # Another rank found it damaged.
                continue
            else:
                if not self.has_codes or self._codes_name in self._shard(path).keys():  # noqa: SIM118
                    self._note(path, [key.tobytes() for key in keys])

    def _note(self, path: Path, keys: Sequence[bytes]) -> None:
        """Its own entries come first, so that a run is served the same tokens after another has added exact ones."""
        is_own = path.parent == self.folder
        self._places |= {key: (path, row) for row, key in enumerate(keys) if is_own or key not in self._places}

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def __getitem__(self, key: bytes) -> Tokens:
        """One image's tokens, without the batch dimension."""
        path, row = self._places[key]
        return Tokens(*(self._shard(path).get_tensor(field)[row] for field in Tokens._fields))

    def codes(self, key: bytes) -> Tensor:
        path, row = self._places[key]
        return self._shard(path).get_tensor(self._codes_name)[row]

    def rounded(self, tokens: Tokens) -> Tokens:
        return tokens._replace(cls=tokens.cls.to(self.dtype), patches=tokens.patches.to(self.dtype))

    def add(self, keys: Sequence[bytes], tokens: Tokens, codes: Tensor | None = None) -> None:
        """Write one shard. It is served after the next `refresh`."""
        stored = self.rounded(tokens)
        if not all(end.isfinite() for field in stored for end in field.aminmax()):
            raise InputError("The encoder's tokens are not finite in the cache's precision. Pass --encode.cache false.")
        key_rows = torch.tensor([list(key) for key in keys], dtype=torch.uint8)
        tensors = {"keys": key_rows, **stored._asdict()} | ({} if codes is None else {self._codes_name: codes})
        write_tensors(self.folder / f"{secrets.token_hex(8)}.safetensors", tensors)

    def _shard(self, path: Path) -> Any:
        if path not in self._shards:
            self._shards[path] = safe_open(path, framework="pt")  # It maps the file.
        return self._shards[path]

    def __getstate__(self) -> dict[str, Any]:
        """A spawned loader process maps the shards itself."""
        return vars(self) | {"_shards": {}}
