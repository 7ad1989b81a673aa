"""What every module shares: the steps and their curves, the optimiser, and the checkpoint's arguments."""

import math
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from lightning import LightningModule
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from schedulefree import AdamWScheduleFree
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR, StepLR

from conceptlight import arrays, distributed, inference
from conceptlight.encoders.base import Tokens
from conceptlight.errors import DivergedError, InputError
from conceptlight.io.loaders import images_and_labels
from conceptlight.metrics import classification_metrics
from conceptlight.models.linear import Output
from lightning_modules.averaging import Averaging
from lightning_modules.padding import Padding, first
from lightning_modules.settings import OptimizerSettings

ClassWeights: TypeAlias = Sequence[float] | arrays.ArrayOrTensor | None

_STEPS_BETWEEN_CHECKS = 50
_HEADLINES = ("loss", "accuracy")


class Term(NamedTuple):
    """Of a loss. `value` is a mean over the batch's images."""

    weight: float
    value: Tensor


@dataclass(frozen=True)
class Objective:
    """What a method makes of one batch. Each of `terms` and `watched` gets a curve under its name.

    Attributes:
        logits: [B, C], as the model predicts them.
        cross_entropy: Of the classes, if they are trained on.
        watched: Figures that are no part of the loss.
    """

    logits: Tensor
    cross_entropy: Tensor | float = 0.0
    terms: Mapping[str, Term] = field(default_factory=dict)
    watched: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def loss(self) -> Tensor:
        return torch.as_tensor(self.cross_entropy + sum(weight * value for weight, value in self.terms.values()))


class StageModule(LightningModule, ABC):
    """Trains `model` on a method's `objective`. The keys of its training curves begin with `name`.

    Args:
        class_weights: [C], what each image's loss is multiplied by. By default, the datamodule's.
    """

    name: str
    loss_weights: Tensor | None

    def __init__(
        self, model: nn.Module, n_classes: int, settings: OptimizerSettings, class_weights: ClassWeights = None
    ) -> None:
        super().__init__()
        self.model = model
        self.n_classes = n_classes
        self.settings = settings
        self.class_weights = None if class_weights is None else _checked_weights(class_weights, n_classes)
        self.register_buffer("loss_weights", _as_tensor(self.class_weights), persistent=False)
        self._unchecked: list[tuple[int, Tensor]] = []
        self._unlogged: list[tuple[int, dict[str, Tensor]]] = []
        self._averaging: Averaging | None = None
        self._training_padding, self._padding = Padding(), Padding()
        self._answers = defaultdict[int, list[list[Tensor]]](list)

    @abstractmethod
    def objective(self, inputs: Any, labels: Tensor) -> Objective: ...

    def inputs(self, images: Any) -> Any:
        """What `model` takes for a loader's images."""
        return images

    def arguments(self) -> dict[str, Any]:
        """What `load_from_checkpoint` builds the module from: tensors and plain values, which name no file or code."""
        return {}

    @property
    def min_steps(self) -> int:
        """Our datamodules pass over few images as often as it takes to give an epoch so many steps."""
        return self.settings.min_steps

    @property
    def stage_batch_size(self) -> int | None:
        """Our datamodules take it in place of their own."""
        return self.settings.batch_size

    def forward(self, images: Any) -> Output:
        return self.model(self.inputs(images))

    def mean_loss(self, losses: Tensor, labels: Tensor) -> Tensor:
        """Of each image's loss [B], under `loss_weights` [C] if there are any.

        torch's own weighted losses divide by the batch's total weight, which differs from rank to rank.
        """
        return (losses if self.loss_weights is None else losses * self.loss_weights[labels]).mean()

    def setup(self, stage: str) -> None:
        data, weights = self.trainer.datamodule, _as_tensor(self.class_weights)  # type: ignore[attr-defined]
        if hasattr(data, "evaluation_loader") and stage != "predict":
            if (n_classes := len(data.catalog.class_names)) != self.n_classes:
                raise InputError(f"The datamodule has {n_classes} classes, and the module {self.n_classes}.")
            if (theirs := data.loss_weights()) is not None:
                if weights is not None:
                    raise InputError("Both the module and the datamodule have class_weights. Leave one of them out.")
                weights = theirs
        self.loss_weights = weights
        if self.trainer.precision not in ("32-true", "bf16-mixed", "16-mixed"):
            raise InputError(
                f"precision is {self.trainer.precision}, but calibration needs fp32 weights. Use a mixed one."
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        key = self.CHECKPOINT_HYPER_PARAMS_KEY
        checkpoint[key] = self.arguments() | checkpoint.get(key, {})

    def on_train_start(self) -> None:
        settings, n_steps = self.settings, sized_len(self.trainer.train_dataloader)
        if settings.min_steps > (n_steps or 1):
            raise InputError(
                f"{settings.key}.min_steps is {settings.min_steps}, but the loader has {n_steps or 'no number of'} "
                "batches. Set min_steps to 1 and train for more epochs, or give it a RandomSampler with num_samples."
            )
        if settings.batch_size and self._global_batch_size is None:
            raise InputError(
                f"{settings.key}.batch_size is for our datamodules. Set it to None, and give your loader that size."
            )
        if settings.epochs not in (type(settings).epochs, self.trainer.max_epochs):
            message = f"{settings.key}.epochs has no effect: the Trainer decides. Give it max_epochs={settings.epochs}."
            warnings.warn(message, stacklevel=1)

    @property
    def _global_batch_size(self) -> int | None:
        """Our datamodules' samplers know it, and never give a smaller batch."""
        return getattr(getattr(self.trainer.train_dataloader, "sampler", None), "global_batch_size", None)

    def on_train_epoch_start(self) -> None:
        self._training_padding, self._unlogged = Padding(), []

    def on_train_end(self) -> None:
        self._averaging = None

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if self._averaging:
            self._averaging.before_step(images_and_labels(batch)[0])

    def training_step(self, batch: Any) -> Tensor:
        images, labels = images_and_labels(batch)
        n_real = self._training_padding.n_real(self.trainer.train_dataloader, 0, len(labels))
        if 0 < n_real < len(labels):  # A batch of repeats alone is run with no weight, since DDP waits for it.
            images, labels = first(n_real, images), labels[:n_real]
        found = self.objective(self.inputs(images), labels)
        curves = {name: term.value for name, term in found.terms.items()} | dict(found.watched)
        curves["accuracy"] = (found.logits.argmax(dim=1) == labels).float().mean()
        return self.finish_step(found.loss, n_real, curves)

    def finish_step(self, loss: Tensor, n_images: int, curves: Mapping[str, Tensor]) -> Tensor:
        """Check and log the mean `loss` of this rank's images, and return it as its part of the global batch's mean."""
        self._unchecked.append((self.global_step + 1, loss.detach()))
        if arrays.is_on_host(loss):
            self._check_losses()
        n_ranks = self.trainer.world_size

        def filled(value: float) -> Tensor:
            """On the device: a Python number would be copied there, and the copy waits for all before it."""
            return loss.new_full((), value, dtype=torch.float32)

        self._unlogged.append((n_images, {name: value.detach() for name, value in {"loss": loss, **curves}.items()}))
        self.log(f"{self.name}/step_loss", loss)
        self.log(f"{self.name}/lr", filled(self.trainer.optimizers[0].param_groups[0]["lr"]))
        if n_ranks == 1:
            return loss
        # DDP weighs the ranks alike, but where the batch does not divide, some have fewer images.
        if n_in_all := self._global_batch_size:
            return loss * (n_images * n_ranks / n_in_all)
        return loss * (filled(n_images * n_ranks) / distributed.total(filled(n_images)))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer = self.trainer
        is_last = trainer.is_last_batch or batch_idx + 1 >= trainer.num_training_batches
        is_last = is_last or trainer.should_stop or 0 <= trainer.max_steps <= self.global_step
        if is_last or len(self._unchecked) >= _STEPS_BETWEEN_CHECKS:
            self._check_losses()
        if is_last or len(self._unlogged) >= _STEPS_BETWEEN_CHECKS:
            self._log_means()
        if is_last and self._averaging:  # The module's `on_train_epoch_end` comes only after the callbacks'.
            self._averaging.take_average(self)

    def _log_means(self) -> None:
        """Of several steps at once, since a call of `log` takes longer than a step on part vectors."""
        steps, self._unlogged = self._unlogged, []
        if not steps:
            return
        total = sum(n_images for n_images, _ in steps)
        means = {name: sum(own[name].float() * (n / max(total, 1)) for n, own in steps) for name in steps[0][1]}
        # Lightning averages the ranks' weights as integers, which is exact for multiples of their number.
        weight = total * self.trainer.world_size
        how: dict[str, Any] = {"on_step": False, "on_epoch": True, "sync_dist": True, "batch_size": weight}
        # A user's callbacks serve every stage, so what they monitor needs a name without the model's.
        self.log_dict({f"train_{name}": means[name] for name in _HEADLINES}, prog_bar=True, logger=False, **how)
        self.log_dict({f"{self.name}/train_{name}": value for name, value in means.items()}, **how)

    def _check_losses(self) -> None:
        """Reading a loss makes the host wait for a GPU, so there it is done for many steps at once."""
        unchecked, self._unchecked = self._unchecked, []
        for step, loss in unchecked:
            if not loss.isfinite():
                raise self.diverged(f"the loss is {loss.item()} at", step)

    def on_train_epoch_end(self) -> None:
        # The epoch's last step can spoil the weights unseen, and they must not take the place of a good checkpoint.
        if not torch.stack([parameter.isfinite().all() for parameter in self.model.parameters()]).all():
            raise self.diverged("the weights are not finite after", self.global_step)

    def diverged(self, what: str, step: int) -> DivergedError:
        stage = self.settings.key
        return DivergedError(
            f"Training has diverged: {what} step {step} of stage {stage}, in epoch {self.current_epoch + 1}. "
            f"Lower {stage}.lr, or set trainer.gradient_clip_val."
        )

    def on_validation_model_eval(self) -> None:
        if self._averaging and self.trainer.state.fn == "fit":
            self._averaging.take_average(self)
        super().on_validation_model_eval()

    def on_validation_epoch_start(self) -> None:
        self._padding, self._answers = Padding(), defaultdict(list)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._answer(batch, self.trainer.val_dataloaders, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_answers("val")

    def on_test_epoch_start(self) -> None:
        self._padding, self._answers = Padding(), defaultdict(list)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._answer(batch, self.trainer.test_dataloaders, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._log_answers("test")

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Output:
        """For images with or without labels, in fp32 as in calibration."""
        with inference.exactly(self.device):
            return self(batch[0] if isinstance(batch, list | tuple) and not isinstance(batch, Tokens) else batch)

    def _answer(self, batch: Any, loaders: Any, number: int) -> None:
        images, labels = images_and_labels(batch)
        rows = self._answers[number]
        if n := self._padding.n_real(loaders, number, len(labels)):
            with inference.exactly(self.device):
                rows.append(self.answers(self.inputs(first(n, images)), labels[:n]))

    def answers(self, inputs: Any, labels: Tensor) -> list[Tensor]:
        """On the CPU, a row for each image: the batch's loss, the logits and the label."""
        found = self.objective(inputs, labels.to(self.device))
        return inference.copied(found.loss.expand(len(labels)), found.logits, labels)

    def _log_answers(self, prefix: str) -> None:
        """Balanced accuracy is no mean over batches, so the figures come from all the answers together."""
        answers, self._answers = self._answers, defaultdict(list)
        for number, rows in answers.items():
            with distributed.alone(self.trainer.world_size == 1):
                losses, logits, labels = inference.joined(rows)
            suffix = f"/dataloader_idx_{number}" * (len(answers) > 1)
            for name, value in {
                "loss": losses.double().mean().item(),
                **classification_metrics(logits, labels),
            }.items():
                self.log(
                    f"{prefix}_{name}{suffix}",
                    value,
                    prog_bar=name in _HEADLINES,
                    sync_dist=True,
                    add_dataloader_idx=False,
                )

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if isinstance(scheduler, OneCycleLR) and scheduler.last_epoch >= scheduler.total_steps:
            raise InputError(
                f"The checkpoint's one cycle of learning rates ends after {scheduler.total_steps} steps. To train for "
                "longer, take its weights with load_from_checkpoint, and fit without ckpt_path."
            )
        super().lr_scheduler_step(scheduler, metric)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.model.parameters(), "lr": self.settings.lr}]

    def steps_down(self, optimizer: torch.optim.Optimizer) -> LRScheduler:
        return StepLR(optimizer, self.settings.step_epochs, self.settings.step_factor)

    def _warming(self, optimizer: torch.optim.Optimizer) -> LRScheduler:
        """The steps down, after a linear rise."""
        settings, n_steps = self.settings, self._steps_per_epoch()
        rise = math.ceil(settings.warmup_epochs * n_steps)
        return LambdaLR(optimizer, lambda step: min((step + 1) / rise, 1) * settings.rate_factor(step // n_steps))

    def _steps_per_epoch(self) -> int:
        trainer = self.trainer
        if trainer.train_dataloader is None:
            trainer.fit_loop.setup_data()
        if not 0 < trainer.num_training_batches < math.inf:
            raise InputError(f"{self.settings.key}.warmup_epochs needs a loader with batches to count. Or set it to 0.")
        return math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings, groups = self.settings, self.parameter_groups()
        optimizer: torch.optim.Optimizer
        if settings.optimizer == "schedule_free":
            warmup = math.ceil(settings.warmup_epochs * self._steps_per_epoch()) if settings.warmup_epochs else 0
            optimizer = AdamWScheduleFree(groups, weight_decay=settings.weight_decay, warmup_steps=warmup)
            self._averaging = Averaging(self, optimizer)
            return optimizer
        if settings.optimizer == "sgd":
            optimizer = torch.optim.SGD(groups, momentum=settings.momentum, weight_decay=settings.weight_decay)
        else:
            # A GPU batches the updates by default. Lightning does not clip a fused optimiser's gradients.
            fused = self.device.type == "cpu" and not self.trainer.gradient_clip_val
            optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=fused or None)

        if settings.schedule == "step" and settings.warmup_epochs:
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": self._warming(optimizer), "interval": "step"}}
        if settings.schedule == "step":
            steps = self.steps_down(optimizer)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": steps, "interval": "epoch"}}
        if not 0 < (total_steps := self.trainer.estimated_stepping_batches) < math.inf:
            raise InputError(
                f"{settings.key}.schedule is one_cycle, which must know how many steps there are. Give the Trainer "
                'max_steps, or max_epochs and a loader with batches to count, or set the schedule to "step".'
            )
        cycle = OneCycleLR(
            optimizer,
            max_lr=[group["lr"] for group in groups],
            total_steps=int(total_steps),
            cycle_momentum=settings.optimizer == "adamw",  # It would overrule the momentum that SGD was given.
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}


def _checked_weights(weights: Any, n_classes: int) -> list[float]:
    if isinstance(weights, str | Mapping):
        raise InputError('class_weights must be a number for each class. Only a datamodule takes "balanced" or names.')
    values = arrays.checked("class_weights", weights, (n_classes,), np.float64)
    if values.min() < 0 or not values.any():
        raise InputError("class_weights must be 0 or more, and not all 0.")
    return values.tolist()


def _as_tensor(weights: list[float] | None) -> Tensor | None:
    return None if weights is None else torch.tensor(weights)
