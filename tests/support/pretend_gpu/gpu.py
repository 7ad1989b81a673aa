"""The device itself."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.support.pretend_gpu import rules
from tests.support.pretend_gpu.placement import CPU, device_of, place, tensors_in
from tests.support.pretend_gpu.rules import BrokenRuleError, Rule

_MOVES = {"to", "cpu", "cuda", "type_as"}
_BOOKKEEPING = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "device", "backward"}
# The host needs their values, or the length of their result, and so waits until the device has caught up.
_READS = {
    *("item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__", "__format__", "equal", "allclose"),
    *("nonzero", "masked_select", "unique", "bincount"),
}
_LAYERS = {"conv2d", "linear"}
# The commoner of the functions that CUDA's autocast runs in fp32 and the CPU's does not; see ATen/autocast_mode.h.
_FP32_UNDER_CUDA_AUTOCAST = {
    *("exp", "expm1", "log", "log1p", "pow", "__pow__", "reciprocal", "rsqrt", "softplus", "logsumexp"),
    *("softmax", "log_softmax", "sum", "cumsum", "layer_norm", "group_norm", "cosine_similarity"),
}


class Layer(NamedTuple):
    """How a convolution or a linear layer has run."""

    device: torch.device
    dtype: torch.dtype
    is_training: bool


class PretendGPU(TorchFunctionMode):
    """While it is active, each torch function that Python calls is handed to `__torch_function__`.

    Attributes:
        current: The device that "cuda" or "mps" without a number means.
        layers: Each way in which a layer has run, on the CPU too.
        reads: The name of each call for which the host would have waited.
        broken: Every error that was raised.
    """

    def __init__(self, kind, count):
        super().__init__()
        self.kind, self.count, self.current = kind, count, torch.device(kind, 0)
        self.layers, self.reads, self.broken = set(), [], []

    def dtypes(self, *, training):
        """Of the layers that have run on the current device, with gradients or without."""
        return {each.dtype for each in self.layers if (each.device, each.is_training) == (self.current, training)}

    def enforce(self, broken_rule, operation):
        if broken_rule is not None:
            self.broken.append(BrokenRuleError(f"{broken_rule.name} in {operation}: {broken_rule.value}"))
            raise self.broken[-1]

    def resolve(self, device):
        device = torch.device(self.kind, device) if isinstance(device, int) else torch.device(device)
        if device.type != self.kind:
            return CPU if device.type == "cpu" else device
        if (device.index or 0) >= self.count:
            self.enforce(Rule.NO_SUCH_DEVICE, str(device))
        return self.current if device.index is None else device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        """While this runs the mode is off, so each call in it is an ordinary one."""
        name, options = getattr(function, "__name__", ""), kwargs or {}
        if name == "__get__":
            return _attribute(function, *args)
        if name in _BOOKKEEPING or (getattr(function, "__module__", None) or "").startswith("torch.distributed"):
            return function(*args, **options)
        if name in _MOVES:
            return self._move(name, *args, **options)
        if options.get("device") is not None:
            return self._create(function, name, args, options)
        result = self._compute(function, name, args, options)
        if name in _LAYERS:
            self.layers.add(Layer(device_of(result), result.dtype, result.requires_grad))
        return result

    def _move(self, name, tensor, *args, copy=False, **options):
        """`to` and its shorthands. A change of device is a copy."""
        if name in ("cpu", "cuda"):
            device, dtype = (args or [options.get("device", name)])[0], None
        elif args and isinstance(args[0], Tensor):
            device, dtype = device_of(args[0]), args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **options)
        source = device_of(tensor)
        target = source if device is None else self.resolve(device)
        really = None if device is None or target.type == self.kind else target
        layout = options.get("memory_format", torch.preserve_format)
        moved = tensor.to(really, dtype, copy=copy or target != source, memory_format=layout)
        if target.type != self.kind:
            self.reads += [name] * (source != CPU)
            return moved
        self.enforce(rules.of_operation(name, args, options, target), name)
        return self._placed(moved, target, name)

    def _create(self, function, name, args, options):
        """A function with a `device` argument, such as `zeros`, `rand_like` or `as_tensor`."""
        target = self.resolve(options["device"])
        if target != CPU and target.type != self.kind:
            return function(*args, **options)
        result = function(*args, **options | {"device": CPU})
        if name in ("as_tensor", "asarray") and device_of(result) != target:  # It shares its argument's memory.
            result = result.clone()
        if target == CPU:
            return result
        self.enforce(rules.of_operation(name, args, options, target), name)
        return self._placed(result, target, name)

    def _compute(self, function, name, args, options):
        """Any other function. Its result is on the device of its arguments."""
        tensors = tensors_in([args, list(options.values())])
        devices = list(dict.fromkeys(map(device_of, tensors)))
        device = next((each for each in devices if each != CPU), None)
        if device is None:
            return function(*args, **options)
        self.enforce(rules.of_operation(name, args, options, device), name)
        if len(devices) > 1:
            self.enforce(rules.of_operands(name, args, tensors, device), name)
            if name in rules.FOLLOW_THE_FIRST or name == "__getitem__":
                device = devices[0]
        if name in _READS or (name == "__getitem__" and any(map(_is_a_mask_on_a_device, tensors_in(args[1])))):
            self.reads.append(name)
        result = self._under_autocast(function, name, args, options)
        if name == "numpy":
            return result.copy()
        return result if device == CPU else self._placed(result, device, name)

    def _under_autocast(self, function, name, args, options):
        """A device's operation follows that device's autocast, for which the CPU's stands in."""
        is_on, was_on = torch.is_autocast_enabled(self.kind), torch.is_autocast_enabled("cpu")
        if not (is_on or was_on):
            return function(*args, **options)
        half, before = torch.get_autocast_dtype(self.kind), torch.get_autocast_dtype("cpu")
        if is_on and self.kind == "cuda" and name in _FP32_UNDER_CUDA_AUTOCAST:
            args = [each.float() if isinstance(each, Tensor) and each.dtype == half else each for each in args]
        torch.set_autocast_enabled("cpu", is_on)
        torch.set_autocast_dtype("cpu", half)
        try:
            return function(*args, **options)
        finally:
            torch.set_autocast_enabled("cpu", was_on)
            torch.set_autocast_dtype("cpu", before)

    def _placed(self, result, device, name):
        for tensor in tensors_in(result):
            self.enforce(rules.of_result(tensor, device), name)
        return place(result, device)


def _is_a_mask_on_a_device(index):
    return index.dtype == torch.bool and device_of(index) != CPU


def _attribute(getter, tensor):
    name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
    if name not in ("device", "is_cpu", "is_cuda", "is_mps", "grad") or (device := device_of(tensor)) == CPU:
        return value
    if name == "grad":  # Autograd has made it out of our sight.
        return place(value, device)
    return device if name == "device" else name == f"is_{device.type}"
