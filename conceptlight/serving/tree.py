"""A CHiQPM's hierarchy of one image, as far as it bears on the label and the prediction set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from conceptlight.arrays import Array
from conceptlight.conformal.hierarchy import STOP
from conceptlight.errors import some_of
from conceptlight.report.typical import presence_of
from conceptlight.serving import wording
from conceptlight.serving.examples import Example, Examples
from conceptlight.serving.model_folder import StoredModel

_MOST_BRANCHES = 3  # In the sentence.


class Leaf(NamedTuple):
    name: str
    title: str
    """The class's display name."""
    probability: float
    in_set: bool


@dataclass(frozen=True, eq=False)
class Node:
    """A concept on the path of some classes. The root has none.

    Attributes:
        value: Its activation, which it adds to the logit of each class under it.
        classes: Those whose path ends here, since they have no further concept that is active.
        children: The one with the likeliest class comes first.
    """

    phrase: str
    value: float
    classes: Sequence[Leaf]
    children: Sequence["Node"]
    presence: float = 0.0
    heatmap: Array | None = field(default=None, repr=False)
    example: Example | None = field(default=None, repr=False)

    def leaves(self) -> list[Leaf]:
        return sorted(
            [*self.classes, *(leaf for child in self.children for leaf in child.leaves())],
            key=lambda leaf: -leaf.probability,
        )

    def to_dict(self) -> dict[str, Any]:
        classes, children = [leaf._asdict() for leaf in self.classes], [each.to_dict() for each in self.children]
        return {"concept": self.phrase, "value": self.value, "classes": classes, "children": children}


@dataclass(frozen=True, eq=False)
class Tree:
    """It holds the classes that begin with the same concept as the label or as a class of the set.

    Attributes:
        sentence: The prediction set, as branches of the tree.
    """

    root: Node
    sentence: str

    def to_dict(self) -> dict[str, Any]:
        return {"sentence": self.sentence, "root": self.root.to_dict()}

    def lines(self) -> list[str]:
        """For a terminal. A branch without a class of the set takes one line."""

        def of(node: Node, indent: str) -> Iterator[str]:
            chain = [node]
            while len(node.children) == 1 and not node.classes:
                chain.append(node := node.children[0])
            is_open = any(leaf.in_set for leaf in node.leaves())
            names = [leaf.title + " *" * leaf.in_set for leaf in (node.classes if is_open else node.leaves())]
            steps = " > ".join(f"{each.phrase} ({each.value:.1f})" for each in chain if each.phrase)
            if text := ": ".join(filter(None, [steps, some_of(names, 4)])):
                yield indent + text
            for child in node.children if is_open else ():
                yield from of(child, indent + "  " * bool(text))

        return [f"hierarchy (* is in the set): {self.sentence}", *of(self.root, "  ")]


def tree_of(
    model: StoredModel, examples: Examples, outputs: tuple[Tensor, Tensor, Tensor], members: Sequence[int]
) -> Tree | None:
    """From an image's features [K], maps and logits [C], and its prediction set. None if the model has no hierarchy."""
    if (hierarchy := model.hierarchy()) is None:
        return None
    (features, maps, logits), concepts = (each.cpu() for each in outputs), model.concept_list()
    activations = model.activations(features[None]).numpy()
    paths, values = hierarchy.paths(activations)[0], hierarchy.values(activations)[0]
    chances = (logits.double() / model.tuning.temperature).softmax(dim=0).tolist()

    def grown(number: int, labels: Sequence[int], depth: int) -> Node:
        following = dict[int, list[int]]()
        for label in labels:
            following.setdefault(paths[label, depth] if depth < paths.shape[1] else STOP, []).append(label)
        ending = [
            Leaf(model.class_names[each], model.display_names[each], chances[each], each in members)
            for each in following.pop(STOP, ())
        ]
        children = [grown(*each, depth + 1) for each in following.items()]
        if number == STOP:
            return Node("", 0.0, ending, children)
        own = [concepts[each] for each in hierarchy.nodes[number]]
        feature, mark = own[0].feature, " (model-labelled)" * any(each.wording.model_labelled_by for each in own)
        presence = float(presence_of(values[number], model.typical_values()[:, feature]))
        owners = {label for each in own for label in each.classes}
        example = next(iter(examples.having(feature, labels) or examples.having(feature, owners)), None)
        looks = presence, maps[feature].numpy(), example
        return Node(wording.phrase(own) + mark, float(values[number]), ending, children, *looks)

    ranking = logits.argsort(descending=True, stable=True).tolist()
    is_shown = np.isin(paths[:, 0], paths[[ranking[0], *members], 0])
    root = grown(STOP, [label for label in ranking if is_shown[label]], 0)
    return Tree(root, _sentence(root))


def _sentence(root: Node) -> str:
    """Names the largest branches that lie wholly in the set, after the concepts that all of them share."""

    def branches(node: Node, path: list[str]) -> Iterator[tuple[list[str], list[Leaf]]]:
        if path and all(leaf.in_set for leaf in node.leaves()):
            while len(node.leaves()) > 1 and len(node.children) == 1 and not node.classes:
                path = [*path, (node := node.children[0]).phrase]
            yield path, node.leaves()
            return
        yield from ((path, [leaf]) for leaf in node.classes if leaf.in_set)
        for child in node.children:
            yield from branches(child, [*path, child.phrase])

    def listed(path: list[str]) -> str:
        return " and ".join(f"“{phrase}”" if "," in phrase else phrase for phrase in path)

    def described(path: list[str], leaves: list[Leaf]) -> str:
        having = f" with {listed(path)}" * bool(path)
        return (leaves[0].title if len(leaves) == 1 else f"one of the {len(leaves)} classes") + having

    found = sorted(branches(root, []), key=lambda each: -each[1][0].probability)
    shared = [
        steps[0] for steps in takewhile(lambda each: len(set(each)) == 1, zip(*(p for p, _ in found), strict=False))
    ]
    if len(found) == 1:
        return f"It is {described(*found[0])}."
    start = f"Of the classes with {listed(shared)}, it is" if shared else "It is"
    options = [described(path[len(shared) :], leaves) for path, leaves in found[:_MOST_BRANCHES]]
    rest = sum(len(leaves) for _, leaves in found[_MOST_BRANCHES:])
    return f"{start} {'; or '.join(options)}" + f"; or one of {rest:,} more" * bool(rest) + "."
