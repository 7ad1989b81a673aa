"""torchvision's state dicts under timm's names. Those of ResNets and Inception-v3 agree already."""

import re
from collections.abc import Callable

from torch import Tensor

_Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

_CONVNEXT: _Rules = [
    (r"^features\.0\.", "stem."),
    (r"^features\.([246])\.", lambda found: f"stages.{int(found[1]) // 2}.downsample."),
    (r"^features\.([1357])\.", lambda found: f"stages.{int(found[1]) // 2}.blocks."),
    (r"\.block\.0\.", ".conv_dw."),
    (r"\.block\.2\.", ".norm."),
    (r"\.block\.3\.", ".mlp.fc1."),
    (r"\.block\.5\.", ".mlp.fc2."),
    (r"\.layer_scale$", ".gamma"),
    (r"^classifier\.0\.", "head.norm."),
    (r"^classifier\.2\.", "head.fc."),
]
_SWIN: _Rules = [
    (r"^features\.0\.0\.", "patch_embed.proj."),
    (r"^features\.0\.2\.", "patch_embed.norm."),
    (r"^features\.([246])\.", lambda found: f"layers.{int(found[1]) // 2}.downsample."),
    (r"^features\.([1357])\.", lambda found: f"layers.{int(found[1]) // 2}.blocks."),
    (r"\.mlp\.0\.", ".mlp.fc1."),
    (r"\.mlp\.3\.", ".mlp.fc2."),
    (r"^head\.", "head.fc."),
]
_EFFICIENTNET: _Rules = [
    (r"^features\.0\.0\.", "conv_stem."),
    (r"^features\.0\.1\.", "bn1."),
    (r"^features\.8\.0\.", "conv_head."),
    (r"^features\.8\.1\.", "bn2."),
    (r"^features\.(\d)\.", lambda found: f"blocks.{int(found[1]) - 1}."),
    (r"\.block\.\d\.fc1\.", ".se.conv_reduce."),
    (r"\.block\.\d\.fc2\.", ".se.conv_expand."),
    # The first stage's blocks have no expansion.
    (r"^(blocks\.0\.\d+)\.block\.0\.0\.", r"\1.conv_dw."),
    (r"^(blocks\.0\.\d+)\.block\.2\.0\.", r"\1.conv_pw."),
    (r"^(blocks\.0\.\d+)\.block\.2\.1\.", r"\1.bn2."),
    (r"\.block\.0\.0\.", ".conv_pw."),
    (r"\.block\.0\.1\.", ".bn1."),
    (r"\.block\.1\.0\.", ".conv_dw."),
    (r"\.block\.1\.1\.", ".bn2."),
    (r"\.block\.3\.0\.", ".conv_pwl."),
    (r"\.block\.3\.1\.", ".bn3."),
    (r"^classifier\.1\.", "classifier."),
]
# From B5 on, the two libraries' EfficientNets differ in their batch norm, which no state dict shows.
_FAMILIES = {r"convnext_[a-z]+": _CONVNEXT, r"swin_\w+": _SWIN, r"efficientnet_b[0-4]": _EFFICIENTNET}


def in_timms_names(state: dict[str, Tensor], architecture: str) -> dict[str, Tensor]:
    """Any other state dict comes back as it is."""
    rules = next((rules for family, rules in _FAMILIES.items() if re.fullmatch(family, architecture)), None)
    if not rules or "features.0.0.weight" not in state:
        return state
    for old, new in rules:
        state = {re.sub(old, new, key): value for key, value in state.items()}
    return {key: value.flatten() if key.endswith(".gamma") else value for key, value in state.items()}
