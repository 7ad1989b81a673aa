"""Activation codes (MonoQPM, equation 15): for each channel of each activation, the share of positions that fire.

Activations are caught as torch functions, which finds them in modules, within norm layers and in bare calls alike.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple, Self

import torch
from timm.layers import FilterResponseNormTlu2d, activations, activations_me, evo_norm
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from conceptlight.encoders.linear_layers import int8_linear, quick_linear
from conceptlight.errors import InputError
from conceptlight.models.backbone import BackboneSettings, in_eval_mode

PATCH_CODE_CHANNELS = 128


def _functions(names: str) -> set[Any]:
    spellings = [name + suffix for name in names.split() for suffix in ("", "_")]
    return {getattr(home, name) for home in (torch, functional, Tensor) for name in spellings if hasattr(home, name)}


_ACTIVATIONS = _functions("relu relu6 leaky_relu prelu rrelu elu selu celu gelu silu mish hardswish")
_CHANNEL_AXIS = dict.fromkeys(_functions("conv1d conv2d batch_norm group_norm"), 1)
_CHANNEL_AXIS |= dict.fromkeys(_functions("linear layer_norm rms_norm") | {quick_linear, int8_linear}, -1)

_MADE_OF_OTHER_FUNCTIONS = (
    nn.ReLU6,
    *(activations.Swish, activations.Mish, activations.HardSwish, activations.HardMish, activations.QuickGELU),
    *(activations_me.SwishMe, activations_me.MishMe, activations_me.HardSwishMe, activations_me.HardMishMe),
)
_GATE_MADE_OF_RELU6 = activations.HardSigmoid
# Those of transformers and open_clip, which take seconds to import.
_NAMED_LIKEWISE = ("QuickGELU", "QuickGELUActivation", "NewGELUActivation", "FastGELUActivation")


@contextmanager
def recording_codes(network: nn.Module, *, values: bool = False) -> Iterator[list[Tensor]]:
    """Yield a list that gains a float16 block [B, channels] at each *call* of an activation, in execution order.

    With `values`, a block holds the mean activation in float32 instead.
    """

    def means(outputs: Tensor) -> Tensor:
        found = (outputs if values else outputs > 0).mean(dim=1, dtype=torch.float32)
        return found if values else found.half()

    with _recording(network, means) as blocks:
        yield blocks


def recording_patch_codes(encoder: nn.Module, n_patches: int) -> AbstractContextManager[list[Tensor]]:
    """As `recording_codes`, but a block is bool [B, patches, channels], so that codes can be taken under any part.

    Only the first `PATCH_CODE_CHANNELS` are kept. A layer's channels have no order, so those are a fair sample.
    """
    return _recording(encoder, lambda outputs: outputs[:, -n_patches:, :PATCH_CODE_CHANNELS] > 0)


@contextmanager
def _recording(network: nn.Module, reduce: Callable[[Tensor], Tensor]) -> Iterator[list[Tensor]]:
    """`reduce` makes a new tensor of an activation's outputs [B, positions, channels]."""
    recorder = _Recorder(reduce)
    with ExitStack() as hooks:
        hooks.enter_context(network.register_forward_pre_hook(recorder.start))
        for module in network.modules():
            if _is_composite(module):
                hooks.enter_context(module.register_forward_pre_hook(recorder.enter_composite))
                hooks.enter_context(module.register_forward_hook(recorder.leave_composite))
        hooks.enter_context(network.register_forward_hook(recorder.stop, always_call=True))
        yield recorder.blocks


def check_codes(network: nn.Module, image_size: Sequence[int], settings: BackboneSettings) -> list[int]:
    """The width of each block. A network without any is refused, which would otherwise show only after training."""
    images = torch.randint(256, (2, 3, *image_size), generator=torch.Generator().manual_seed(0))
    images[0] = 0
    images = images.to(next(network.parameters()).device)
    with in_eval_mode(network), torch.no_grad(), recording_codes(network) as blocks:
        network(images[1:])
        n_blocks = len(blocks)
        network(images)
    alone, in_batch = blocks[:n_blocks], [block[1:] for block in blocks[n_blocks:]]
    if (
        not alone
        or [block.shape for block in alone] != [block.shape for block in in_batch]
        or (torch.cat(alone, 1) - torch.cat(in_batch, 1)).abs().mean() > 0.01  # Rounding flips a few signs.
    ):
        key = "backbone.class_path" if settings.class_path else "backbone.name"
        raise InputError(
            f"{key}: the activations of {settings.name!r} give no codes for each image, which "
            "splitting needs. Choose a network with ReLU, GELU, SiLU or their like."
        )
    return [block.shape[1] for block in alone]


def _is_composite(module: nn.Module) -> bool:
    """Whether the module as a whole is one activation or gate, whatever it calls."""
    if isinstance(module, FilterResponseNormTlu2d) or type(module).__module__ == evo_norm.__name__:
        return bool(module.apply_act)
    is_timms = isinstance(module, (*_MADE_OF_OTHER_FUNCTIONS, _GATE_MADE_OF_RELU6))
    return is_timms or type(module).__name__ in _NAMED_LIKEWISE


class _Channels(NamedTuple):
    """Where the layer that a tensor comes from had its channels."""

    axis: int
    width: int
    stride: int

    @classmethod
    def of(cls, tensor: Tensor, axis: int) -> Self:
        return cls(axis, tensor.shape[axis], tensor.stride(axis))

    def axis_in(self, tensor: Tensor) -> int:
        """A permutation may have moved them since. Their width and their stride then tell where to."""

        def likeness(axis: int) -> tuple[bool, bool, bool]:
            has_width = tensor.shape[axis] == self.width
            return has_width, has_width and tensor.stride(axis) == self.stride, axis == self.axis

        return max((1, -1), key=likeness)


class _Recorder(TorchFunctionMode):
    """Active only within the network's forward pass, so that loaders and their workers are left alone."""

    def __init__(self, reduce: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._reduce = reduce
        self.blocks: list[Tensor] = []
        # Only of what is computed from the images: Swin V2 also has activations on a table of positions.
        self._channels = WeakTensorKeyDictionary()

    def start(self, network: nn.Module, inputs: Sequence[Tensor]) -> None:
        self._channels[inputs[0]] = _Channels.of(inputs[0], 1)
        self._n_images = len(inputs[0])
        self._composites = 0
        self.__enter__()

    def stop(self, network: nn.Module, inputs: Any, output: Any) -> None:
        self.__exit__(None, None, None)

    def enter_composite(self, module: nn.Module, inputs: Any) -> None:
        self._composites += 1

    def leave_composite(self, module: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
        self._composites -= 1
        if channels := self._channels.get(inputs[0]):
            self._channels[output] = channels
            if not isinstance(module, _GATE_MADE_OF_RELU6):
                self._record(output, channels.axis_in(inputs[0]))

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        inputs = list(_tensors([args, [*(kwargs or {}).values()]]))
        if channels := next(filter(None, map(self._channels.get, inputs)), None):
            if axis := _CHANNEL_AXIS.get(function):
                channels = _Channels.of(result, axis)
            for tensor in _tensors(args[0] if function is Tensor.__setitem__ else result):
                self._channels[tensor] = channels
            if function in _ACTIVATIONS:
                self._record(result, channels.axis_in(inputs[0]))
        return result

    def _record(self, output: Tensor, channel_axis: int) -> None:
        if self._composites:
            return
        output = output.movedim(channel_axis, -1)
        # Windows are stacked along the batch axis, one image's after another's.
        by_image = output.reshape(self._n_images, -1, output.shape[-1])
        self.blocks.append(self._reduce(by_image))  # At once: later in-place operations may overwrite `output`.


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _tensors(each)
