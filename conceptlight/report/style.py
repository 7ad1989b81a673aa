"""One look for the report's figures. No two things differ by colour alone."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from PIL import Image

from conceptlight.arrays import Array
from conceptlight.io.files import replacing

# Okabe and Ito's colours, which people with any common colour blindness tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#f0e442",
)
GREY, INK = "#8a8a8a", "#222222"
FEATURE_DPI = 110

_SETTINGS: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titley": 1,  # Or each drawing measures all that lies near the title.
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.dpi": 150,
    "figure.labelsize": 8,
    "font.size": 9,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Many publishers refuse the default, Type 3.
    "savefig.bbox": None,
    "text.parse_math": False,
    "text.usetex": False,
}


@contextmanager
def styled(fonts: Sequence[str]) -> Iterator[None]:
    """Figures must be both made and saved inside."""
    with matplotlib.rc_context({**_SETTINGS, "font.family": list(fonts)}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def colours(count: int) -> Array:
    """[count, 3] from 0 to 1. More than the palette holds come from viridis, in order."""
    if count <= len(PALETTE):
        return to_rgba_array(PALETTE[:count])[:, :3]
    return matplotlib.colormaps["viridis"](np.linspace(0, 1, count))[:, :3]


def percent(share: float, _position: float | None = None) -> str:
    """A tick's label, with no more decimals than it needs."""
    return f"{round(100 * share, 8):g}%"


def ink_on(colour: Array) -> str:
    return "white" if colour[:3] @ [0.3, 0.59, 0.11] < 0.5 else "black"


def rendered(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_layout_engine("none")  # The layout is settled, and a PDF would work it out again.
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def write_png(picture: Image.Image, path: Path, dpi: float) -> None:
    with replacing(path) as temporary:
        picture.save(temporary, "png", compress_level=3, dpi=(dpi, dpi))


def write_pdf(figure: Figure, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format="pdf", metadata={"CreationDate": None})


def compressed(picture: Image.Image, kind: str, most_bytes: float) -> tuple[Image.Image, bytes]:
    """`picture`, shrunk until its file of this `kind` (jpeg or webp) is small enough, and that file."""
    shrunk = picture
    while True:
        file = io.BytesIO()
        shrunk.save(file, kind, quality=75, method=2)
        if file.tell() <= most_bytes or min(shrunk.size) < 100:
            return shrunk, file.getvalue()
        scale = 0.95 * (most_bytes / file.tell()) ** 0.6
        shrunk = picture.resize((round(scale * shrunk.width), round(scale * shrunk.height)), Image.Resampling.LANCZOS)
