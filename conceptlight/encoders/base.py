"""What the methods need of a frozen vision transformer, whichever library it comes from."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from conceptlight.encoders.linear_layers import QuickLinear, replace_linear_layers
from conceptlight.errors import InputError

IMAGES_AT_ONCE = 16  # Every layer's attention is held for the rollout, which for a large model is 160 MB an image.


class Tokens(NamedTuple):
    """An encoder's answer for B images of P patches, row by row. Register tokens are left out."""

    cls: Tensor
    """[B, D]"""
    patches: Tensor
    """[B, P, D]. If the encoder has an `early_block`, [B, P, 2D]: the last block's tokens, and then that one's."""
    attention: Tensor
    """[B, P]: the last block's attention from CLS, averaged over the heads. Each row sums to 1."""
    rollout: Tensor
    """[B, P]: attention rollout from CLS through all blocks (Abnar and Zuidema, 2020). Each row sums to 1."""

    def to(self, *args: Any, **options: Any) -> "Tokens":
        return Tokens(*(field.to(*args, **options) for field in self))


def join_tokens(batches: Sequence[Tokens]) -> Tokens:
    return Tokens(*(torch.cat(fields) for fields in zip(*batches, strict=True)))


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build an encoder with no network, as plain data.

    Attributes:
        architecture: In the terms of `library`.
        size: The height and width of the images.
        mean: With `std`, the normalisation of pixels from 0 to 1.
        interpolation: How the encoder's own preprocessing resizes.
        early_block: The block, counted from 1, whose patch tokens are given too.
    """

    library: str
    architecture: dict[str, Any]
    size: Sequence[int]
    patch_size: int
    mean: Sequence[float]
    std: Sequence[float]
    interpolation: str
    early_block: int | None = None

    @property
    def grid(self) -> tuple[int, int]:
        return self.size[0] // self.patch_size, self.size[1] // self.patch_size


class ImageEncoder(nn.Module, ABC):
    """A frozen ViT that normalises its own input. It stays in eval mode.

    A subclass makes one in two ways: `named` may download, and `untrained` needs only the blueprint.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, blueprint: Blueprint, network: nn.Module, width: int) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.network: Any = network
        self.width = width
        self.register_buffer("pixel_mean", torch.tensor(blueprint.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(blueprint.std).view(3, 1, 1), persistent=False)
        replace_linear_layers(network, QuickLinear)
        self.float().requires_grad_(False).eval()

    @classmethod
    @abstractmethod
    def named(cls, name: str, pretrained: bool, options: dict[str, Any], size: tuple[int, int]) -> Self: ...

    @classmethod
    @abstractmethod
    def untrained(cls, blueprint: Blueprint) -> Self: ...

    @abstractmethod
    def _run(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """The normalised output tokens [B, N, D], CLS first and patches last, and each block's attention [B, N, N]."""

    @property
    def blocks(self) -> nn.ModuleList | nn.Sequential:
        """The transformer's, which every library keeps in its largest list of layers."""
        lists = (each for each in self.network.modules() if isinstance(each, nn.ModuleList | nn.Sequential))
        return max(lists, key=lambda each: len([*each.parameters()]))

    @property
    def patch_width(self) -> int:
        return self.width * (2 if self.blueprint.early_block else 1)

    def with_early_block(self, depth: float) -> Self:
        """From now on it also gives the tokens at this share of its depth. They know less of the rest of the image."""
        self.blueprint = replace(self.blueprint, early_block=max(round(depth * len(self.blocks)), 1))
        return self

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tokens:
        """From uint8 images [B, 3, height, width]."""
        if torch.compiler.is_exporting():  # The batch has no fixed size to divide.
            return self._encode(images)
        return join_tokens([self._encode(some) for some in images.split(IMAGES_AT_ONCE)])

    def _encode(self, images: Tensor) -> Tokens:
        early = list[Any]()
        with ExitStack() as hooks:
            if number := self.blueprint.early_block:
                hooks.enter_context(self.blocks[number - 1].register_forward_hook(lambda *call: early.append(call[2])))
            tokens, attentions = self._run((images / 255 - self.pixel_mean) / self.pixel_std)
        last = attentions[-1][:, 0].float()
        flow = torch.zeros_like(last)
        flow[:, 0] = 1
        for attention in reversed(attentions):  # Half of what a token holds comes by the residual connection.
            flow = (flow + (flow[:, :, None] * attention).sum(dim=1)) / 2
        rows, columns = self.blueprint.grid
        patches = slice(-rows * columns, None)
        shares = (each[:, patches].clamp_min(1e-12) for each in (last, flow))
        own = tokens[:, patches].float()
        for output in early:  # Some blocks return a tuple.
            hidden = output if isinstance(output, Tensor) else output[0]
            own = torch.cat([own, layer_norm(hidden[:, patches].float(), (self.width,))], dim=2)
        return Tokens(tokens[:, 0].float(), own, *(each / each.sum(dim=1, keepdim=True) for each in shares))

    def fingerprint(self) -> str:
        """A digest of everything that decides the tokens, given the resized image."""
        blueprint = {key: value for key, value in vars(self.blueprint).items() if value is not None}
        return hashlib.sha256(json.dumps([blueprint, self.weights_digest], sort_keys=True).encode()).hexdigest()

    @property
    def weights_digest(self) -> str:
        digest = hashlib.sha256()
        for name, tensor in self.state_dict().items():
            digest.update(name.encode())
            digest.update(tensor.cpu().contiguous().numpy())
        return digest.hexdigest()


class PatchSizeError(InputError):
    patch_size = 0


def check_size(size: tuple[int, int], patch_size: int) -> None:
    """A rest would be cut off the image, and every heatmap would be stretched over it."""
    for side in size:
        if side % patch_size:
            lower = max(side // patch_size, 1) * patch_size
            error = PatchSizeError(
                f"data.image_size must be a multiple of the encoder's patch size, {patch_size}, and {side} is not. "
                f"Try {lower} or {lower + patch_size}."
            )
            error.patch_size = patch_size
            raise error


@contextmanager
def recording_attention(dropouts: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """timm and open_clip return no attention, but unfused they pass it through a dropout, where it can be read."""
    attentions: list[Tensor] = []
    with ExitStack() as stack:
        for dropout in dropouts:
            stack.enter_context(dropout.register_forward_pre_hook(lambda _, args: attentions.append(args[0].mean(1))))
        yield attentions
