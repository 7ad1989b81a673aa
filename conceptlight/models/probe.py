"""The black box that a readable model must match: the best linear model on CLS tokens that folds can find."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from conceptlight.conformal.tuning import Unseen
from conceptlight.folds import scored
from conceptlight.models.discriminant import ClassScatter
from conceptlight.models.linear import LinearModel

_SHRINKAGES = (0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 0.97)
_RIDGES = (3.0, 0.3, 0.03)  # Falling, since each fit starts from the one before.
_LBFGS_STEPS = 25


class Choice(NamedTuple):
    """An LDA, or with a `ridge` a logistic regression on tokens that are whitened as for that LDA."""

    shrinkage: float
    ridge: float | None = None

    def __str__(self) -> str:
        kind = "LDA with" if self.ridge is None else f"logistic regression with a ridge of {self.ridge:g}, whitened at"
        return f"{kind} shrinkage {self.shrinkage:g}"


@dataclass(frozen=True, eq=False)
class Probe:
    model: LinearModel
    choice: Choice
    fold_accuracy: float
    unseen: Unseen


def best_probe(tokens: Tensor, labels: Tensor, folds: Tensor, n_classes: int, weights: Tensor | None = None) -> Probe:
    """From CLS `tokens` [N, D]. `weights` [N] is what each image counts for, and thereby gives the classes' priors."""
    weights = torch.ones(len(labels)) if weights is None else weights / weights.mean()
    held_out = [folds == fold for fold in folds.unique()]
    fits = [_Fits(tokens[~rows], labels[~rows], weights[~rows], n_classes) for rows in held_out]
    answers = torch.cat([labels[rows] for rows in held_out])
    results: dict[Choice, tuple[float, float, Tensor]] = {}

    def judge(choices: Sequence[Choice]) -> Choice:
        by_fold = (
            [linear(tokens[rows], *layer) for layer in own.layers(choices)]
            for own, rows in zip(fits, held_out, strict=True)
        )
        for choice, parts in zip(choices, zip(*by_fold, strict=True), strict=True):
            logits = torch.cat(parts)
            results[choice] = *scored(logits, answers), logits
            if len(results) > 1:  # Only the best one's logits are kept.
                del results[max(reversed(results), key=lambda each: results[each][:2])]
        return next(iter(results))

    best = judge([*map(Choice, _SHRINKAGES)])
    regressions = [Choice(best.shrinkage, ridge) for ridge in _RIDGES]
    best = judge(regressions)
    path = [best] if best.ridge is None else regressions[: regressions.index(best) + 1]
    *_, (weight, bias) = _Fits(tokens, labels, weights, n_classes).layers(path)
    _, temperature, logits = results[best]
    model = LinearModel(tokens.shape[1], n_classes)
    model.linear.load_state_dict({"weight": weight / temperature, "bias": bias / temperature})
    accuracy = (logits.argmax(dim=1) == answers).float().mean().item()
    return Probe(model, best, accuracy, Unseen(logits / temperature, answers))


class _Fits:
    """The models of one set of images."""

    def __init__(self, tokens: Tensor, labels: Tensor, weights: Tensor, n_classes: int) -> None:
        self.tokens, self.labels, self.weights = tokens, labels, weights
        self.scatter = ClassScatter.of(tokens, labels, n_classes)
        self.log_priors = (labels.bincount(weights, n_classes) + 1e-6).log()

    def layers(self, choices: Sequence[Choice]) -> Iterator[tuple[Tensor, Tensor]]:
        """The weight [C, D] and the bias [C] of each."""
        start = torch.zeros_like(self.scatter.means), self.log_priors.clone()
        for shrinkage, ridge in choices:
            if ridge is None:
                weight, bias = self.scatter.classifier(shrinkage)
                yield weight, bias + self.log_priors
            else:
                whitening = self.scatter.whitening(shrinkage)
                start = self._regression((self.tokens - self.scatter.centre) @ whitening, ridge, *start)
                weight = start[0] @ whitening.T
                yield weight, start[1] - weight @ self.scatter.centre

    def _regression(self, inputs: Tensor, ridge: float, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias = weight.clone().requires_grad_(), bias.clone().requires_grad_()
        optimizer = torch.optim.LBFGS(
            [weight, bias], max_iter=_LBFGS_STEPS, history_size=8, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            losses = cross_entropy(linear(inputs, weight, bias), self.labels, reduction="none")
            total = (losses @ self.weights + ridge * inputs.shape[1] ** 0.5 * weight.square().sum() / 2) / len(inputs)
            total.backward()
            return total

        optimizer.step(loss)
        return weight.detach(), bias.detach()
