"""Training a module on parts once more without each fold, for answers on images that it has not seen."""

import copy
import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.lr_scheduler import OneCycleLR

from conceptlight import inference
from conceptlight.conformal.tuning import Unseen
from conceptlight.parts.refitting import Fold
from conceptlight.parts.teacher import Teacher, class_means
from lightning_modules.classifier import ClassifierModule

_SHARE_OF_STEPS, _LEAST_STEPS = 4, 200


def unseen_answers(
    start: ClassifierModule, folds: Iterable[Fold], batch_size: int, n_steps: int, in_bf16: bool = False
) -> Unseen:
    """`start` is as before its training of `n_steps`. Each fold's copy gets a quarter of those, in a plain loop."""
    answers, n_steps = [], min(n_steps, max(n_steps // _SHARE_OF_STEPS, _LEAST_STEPS))
    for fold in folds:
        module = copy.deepcopy(start)
        if start.teacher:
            means = class_means(fold.learnt, fold.learnt_labels, start.n_classes)
            module.teacher = Teacher(means, start.teacher.temperature).to(start.device)
        train(module, fold.learnt.to(start.device), fold.learnt_labels.to(start.device), batch_size, n_steps, in_bf16)
        with inference.exactly(start.device):
            output = module.model(fold.held.to(start.device))
        answers.append(inference.copied(output.logits, fold.labels, output.features))
    unseen = Unseen(*map(torch.cat, zip(*answers, strict=True)))
    inference.require_finite(unseen.logits)
    return unseen


def train(
    module: ClassifierModule, vectors: Tensor, labels: Tensor, batch_size: int, n_steps: int, in_bf16: bool = False
) -> None:
    """By AdamW, with one cycle of the module's rates. It is left in eval mode."""
    settings, groups, device = module.settings, module.train().parameter_groups(), vectors.device
    optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=device.type == "cpu" or None)
    cycle = OneCycleLR(optimizer, [group["lr"] for group in groups], total_steps=n_steps)
    for step in range(n_steps):
        module.begin_epoch(math.floor(step / n_steps * settings.epochs))
        rows = torch.randint(len(labels), (batch_size,), device=device)
        with torch.autocast(device.type, torch.bfloat16, enabled=in_bf16):
            loss = module.objective(vectors.index_select(0, rows), labels[rows]).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        cycle.step()
    module.eval()
