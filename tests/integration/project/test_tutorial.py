import json
import re
import shlex
import sys
from pathlib import Path

import conceptlight
from conceptlight_cli import main
from tests.support.helpers import CHECKOUT, TINY_FROZEN, run_program, write_image

PAGE = (CHECKOUT / "docs/tutorial.md").read_text()


def test_every_command_and_line_of_code_runs(in_an_empty_folder, monkeypatch):
    fit = conceptlight.fit
    monkeypatch.setattr(
        conceptlight, "fit", lambda config, *more, **named: fit([config, TINY_FROZEN[1]], *more, **named)
    )
    for label, name in enumerate(["crow", "dove", "gull"]):
        for number in range(45):
            write_image(Path("my_images" if number < 35 else "new_images", name, f"{number:03}.jpg"), label, number)
    write_image(Path("photo.jpg"), 1, 99)
    names = {}
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        for _, *args in map(shlex.split, block.splitlines()):
            assert main([*args, *TINY_FROZEN, "--report.draw=true"] if args[0] == "fit" else args) == 0, args
    for file in ("my_run/report.html", "my_run/model/concept_names.csv", "explanations/photo.png", "why.pdf"):
        assert Path(file).stat().st_size
    assert names["run"].metrics == json.loads(Path("my_run/metrics.json").read_text())
    exported = json.loads(run_program([sys.executable, "my_onnx/predict.py", "photo.jpg"]).stdout)
    assert exported["label"] == names["answer"].label
