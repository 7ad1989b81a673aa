"""The kernels that torch's SyncBatchNorm calls, written out, because torch has them only for GPUs.

The layer's own Python runs unchanged, and so makes the collectives and the reads that it makes on a real GPU.
"""

import torch


def _rows(values):
    """[N, C], a row for each position in each image."""
    return values.float().movedim(1, -1).flatten(0, -2)


def _like(values, rows):
    return rows.view(values.movedim(1, -1).shape).movedim(-1, 1).to(values.dtype, copy=True)


def batch_norm_stats(inputs, eps):
    variance, mean = torch.var_mean(_rows(inputs), dim=0, correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(inputs, means, inverse_stds, running_mean, running_var, momentum, eps, counts):
    total = counts.sum()
    shares = counts[:, None] / total
    mean = (shares * means).sum(dim=0)
    variance = (shares * (inverse_stds**-2 - eps + (means - mean).square())).sum(dim=0).clamp_min(0)
    if running_mean is not None:
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * total / (total - 1), momentum)
    return mean, (variance + eps).rsqrt()


def batch_norm_elemt(inputs, weight, bias, mean, inverse_std, eps):
    normalised = (_rows(inputs) - mean) * inverse_std
    return _like(inputs, normalised if weight is None else normalised * weight + bias)


def batch_norm_backward_reduce(gradient, inputs, mean, inverse_std, weight, *wanted):
    plain, with_inputs = _rows(gradient).sum(dim=0), (_rows(gradient) * (_rows(inputs) - mean)).sum(dim=0)
    return plain, with_inputs, with_inputs * inverse_std, plain.clone()


def batch_norm_backward_elemt(gradient, inputs, mean, inverse_std, weight, plain, with_inputs, counts):
    explained = (plain + (_rows(inputs) - mean) * inverse_std.square() * with_inputs) / counts.sum()
    return _like(inputs, (_rows(gradient) - explained) * inverse_std * (1 if weight is None else weight))


KERNELS = {name: kernel for name, kernel in globals().items() if name.startswith("batch_norm_")}
