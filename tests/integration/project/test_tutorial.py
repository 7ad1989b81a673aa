import json
import re
import shlex
import sys
from pathlib import Path

import uvicorn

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
    names, served = {}, []
    monkeypatch.setattr(uvicorn.Server, "run", lambda self, sockets: served.append(sockets))
    for language, block in re.findall(r"```(sh|python|yaml)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            exec(block, names)
            continue
        if language == "yaml":
            Path("my_run.corrections.yaml").write_text(block)
            continue
        for _, *args in map(shlex.split, block.splitlines()):
            tiny = [*TINY_FROZEN, "--report.draw=true"] if "--config" in args else ["--report.draw=false"]
            assert main([*args, *tiny] if args[0] == "fit" else args) == 0, args
    assert (len(served), conceptlight.load("my_run-refit1").display_names["crow"]) == (1, "Carrion crow")
    for file in ("my_run/report.html", "my_run/model/concept_names.csv", "explanations/photo.png", "why.pdf"):
        assert Path(file).stat().st_size
    assert names["run"].metrics == json.loads(Path("my_run/metrics.json").read_text())
    exported = json.loads(run_program([sys.executable, "my_onnx/predict.py", "photo.jpg"]).stdout)
    assert exported["label"] == names["answer"].label
