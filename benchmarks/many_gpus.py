"""What many_gpus.yaml does to the recipe for CPUs:  python -m benchmarks.many_gpus IMAGES RUNS [OPTION_OF_FIT ...]

It trains folder_resnet_qpm.yaml in one process, and in four with the overlay, and prints a table. CPU processes, like
GPUs under the overlay, each have a batch norm of their own. Nothing is chosen by these figures. Finished runs in the
folder RUNS are not repeated.
"""

import json
import subprocess
import sys
from pathlib import Path

_RANKS = 4
_RECIPES = {
    "One device": [],
    f"{_RANKS} devices with the overlay": ["--config=many_gpus.yaml", f"--trainer.devices={_RANKS}"],
}
_QUIET = ["--wandb.mode=disabled", "--report.draw=false", "--split.every_n_epochs=0", "--conformal.every_n_epochs=0"]


def main(images: str, runs: str, *options: str) -> None:
    lines = ["| | Dense accuracy | QPM accuracy |", "|---|---|---|"]
    for number, (name, own) in enumerate(_RECIPES.items()):
        if not (metrics := Path(runs, str(number), "metrics.json")).exists():
            command = [
                sys.executable,
                "-m",
                "conceptlight_cli",
                "fit",
                "--config=folder_resnet_qpm.yaml",
                *own,
                *_QUIET,
            ]
            command += ["--trainer.accelerator=cpu", f"--data.root={images}", f"--run_dir={metrics.parent}", *options]
            subprocess.run(command, check=True)
        found = json.loads(metrics.read_bytes())
        lines.append(f"| {name} | {found['dense/accuracy']:.1%} | {found['qpm/accuracy']:.1%} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
