"""A network as the plain list of torch's operators that it calls, which runs without the library that defines it.

Importing timm or transformers takes several times as long as importing torch. A trace calls the same kernels on the
same values as the network, so it gives the same numbers. It is JSON data, and can name only the operators below.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from conceptlight.encoders.linear_layers import quick_linear

Trace = dict[str, Any]
"""`weights` has the shape and dtype of each entry of the state dict. Each of the `steps` is an operator's name, its
arguments and its keyword arguments. The images fill slot 0, and each tensor that a step returns fills the next one.
"""

_OPERATORS = """
    linear matmul bmm mm addmm baddbmm einsum conv1d conv2d scaled_dot_product_attention
    layer_norm batch_norm group_norm rms_norm linalg_vector_norm softmax dropout
    relu relu6 leaky_relu hardtanh hardswish hardsigmoid gelu silu mish elu sigmoid tanh
    add sub rsub mul div neg pow sqrt rsqrt square reciprocal exp sin cos clamp clamp_min sum mean amax
    max_pool2d avg_pool2d adaptive_avg_pool2d upsample_bicubic2d upsample_bilinear2d _upsample_bicubic2d_aa pad roll
    view reshape flatten unflatten permute transpose t mT squeeze unsqueeze expand expand_as repeat tile
    slice select narrow index index_select gather split split_with_sizes chunk unbind cat stack
    to type_as contiguous clone alias detach lift_fresh copy fill
    arange meshgrid eye zeros ones zeros_like ones_like new_zeros new_ones argsort
"""
_QUICK_LINEAR = "quick_linear"
_MOST_CONSTANT_VALUES = 20_000


class UntraceableError(Exception):
    """The network does something that a trace cannot hold."""


def record(network: nn.Module, images: Tensor, run: Callable[[Tensor], Any] | None = None) -> Trace:
    """From a network on the CPU and in eval mode that gives one tensor or several, and three different images.

    It is run on one image and on two. Sizes that double follow the batch, and nothing else may differ.

    Args:
        run: A method of the network, to trace in place of the whole.
    """
    (first, _), (second, expected) = (_recorded(network, run or network, some) for some in images.split([1, 2]))
    trace, blank = _for_any_batch(first, second), nn.Module()
    replay = Replay(trace, blank)
    blank.load_state_dict(network.state_dict(), assign=True)
    if not all(map(torch.equal, replay(images[1:]), expected)):
        raise UntraceableError("its trace gives other numbers")
    return trace


class Replay:
    """It gives `owner` a buffer for each of the network's weights, under its old name, for the caller to fill."""

    def __init__(self, trace: Trace, owner: nn.Module) -> None:
        self._owner, self._outputs = owner, trace["outputs"]
        self._steps = [(_operator(name), args, options) for name, args, options in trace["steps"]]
        last_uses = {slot: number for number, step in enumerate([*self._steps, self._outputs]) for slot in _slots(step)}
        self._spent: dict[int, list[int]] = {}
        for slot, number in last_uses.items():
            self._spent.setdefault(number, []).append(slot)
        for name, (shape, dtype, is_channels_last) in trace["weights"].items():
            layout = torch.channels_last if is_channels_last else torch.contiguous_format
            _plant(owner, name, torch.empty(shape, dtype=_named(dtype), memory_format=layout))

    @torch.no_grad()
    def __call__(self, images: Tensor) -> list[Tensor]:
        slots: list[Tensor | None] = [images]

        def value(given: Any) -> Any:
            match given:
                case list():
                    return [*map(value, given)]
                case {"slot": number}:
                    return slots[number]
                case {"weight": name}:
                    return self._owner.get_buffer(name)
                case {"per_image": count}:
                    return count * len(images)
                case {"torch": name}:
                    return _named(name)
                case {"constant": values, "dtype": dtype, "shape": shape}:
                    return torch.tensor(values, dtype=_named(dtype)).reshape(shape)
            return given

        for number, (operator, args, options) in enumerate(self._steps):
            slots += _tensors(operator(*value(args), **{key: value(each) for key, each in options.items()}))
            for slot in self._spent.get(number, ()):
                slots[slot] = None
        return value(self._outputs)


class _Recorder(TorchDispatchMode):
    def __init__(self, network: nn.Module, images: Tensor) -> None:
        super().__init__()
        self.steps: list[Any] = []
        self._known = WeakTensorKeyDictionary({images: {"slot": 0}})
        self._known.update({each: {"weight": name} for name, each in network.state_dict(keep_vars=True).items()})
        self._n_slots, self._n_constant_values = 1, 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kept = str(function).removeprefix("aten."), args
        if name == "mkldnn._linear_pointwise.default":  # Another processor may have a better kernel.
            name, kept = _QUICK_LINEAR, args[:3]
        _operator(name)
        self.steps.append([name, self.plain(kept), {key: self.plain(each) for key, each in (kwargs or {}).items()}])
        result = function(*args, **(kwargs or {}))
        for tensor in _tensors(result):
            self._known[tensor] = {"slot": self._n_slots}
            self._n_slots += 1
        return result

    def plain(self, given: Any) -> Any:
        match given:
            case None | bool() | int() | str():
                return given
            case float() if abs(given) < torch.inf:
                return given
            case list() | tuple():
                return [*map(self.plain, given)]
            case torch.dtype() | torch.layout() | torch.memory_format():
                return {"torch": _name_of(given)}
            case torch.device():
                return {"torch": "cpu"}
            case Tensor() if given in self._known:
                return self._known[given]
            case Tensor() if (total := self._n_constant_values + given.numel()) <= _MOST_CONSTANT_VALUES:
                self._n_constant_values = total
                values = self.plain(given.flatten().tolist())
                return {"constant": values, "dtype": _name_of(given.dtype), "shape": [*given.shape]}
        raise UntraceableError(f"it passes a {type(given).__name__} that cannot be stored")


def _recorded(network: nn.Module, run: Callable[[Tensor], Any], images: Tensor) -> tuple[Trace, list[Tensor]]:
    # In inference mode, operators such as `linear` arrive whole, and not as the kernels of this version of torch.
    with torch.inference_mode(), _Recorder(network, images) as recorder:
        outputs = _tensors(run(images))
    weights = {
        name: [[*each.shape], _name_of(each.dtype), each.ndim == 4 and not each.is_contiguous()]
        for name, each in network.state_dict().items()
    }
    return {"weights": weights, "steps": recorder.steps, "outputs": recorder.plain(outputs)}, outputs


def _for_any_batch(of_one: Any, of_two: Any) -> Any:
    if of_one == of_two:
        return of_two
    match of_one, of_two:
        case int(), int() if of_two == 2 * of_one:
            return {"per_image": of_one}
        case list(), list() if len(of_one) == len(of_two):
            return [*map(_for_any_batch, of_one, of_two)]
        case {"steps": _}, {"steps": _}:
            return {key: _for_any_batch(each, of_two[key]) for key, each in of_one.items()}
    raise UntraceableError("what it does depends on the images")


def _operator(name: str) -> Callable[..., Any]:
    if name == _QUICK_LINEAR:
        return quick_linear
    base, _, overload = name.partition(".")
    if base.removesuffix("_") not in _OPERATORS.split():
        raise UntraceableError(f"it calls {name}")
    return getattr(getattr(torch.ops.aten, base), overload)


def _name_of(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def _named(name: str) -> Any:
    if name == "cpu":
        return torch.device(name)
    if not isinstance(found := vars(torch).get(name), torch.dtype | torch.layout | torch.memory_format):
        raise UntraceableError(f"it names torch.{name}")
    return found


def _tensors(result: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def _slots(given: Any) -> Iterator[int]:
    if isinstance(given, Mapping) and "slot" in given:
        yield given["slot"]
    elif isinstance(given, dict | list | tuple):
        for each in given.values() if isinstance(given, dict) else given:
            yield from _slots(each)


def _plant(module: nn.Module, name: str, buffer: Tensor) -> None:
    *parents, own = name.split(".")
    for parent in parents:
        if not hasattr(module, parent):
            module.add_module(parent, nn.Module())
        module = module.get_submodule(parent)
    module.register_buffer(own, buffer)
