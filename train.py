"""`python train.py fit --config demo_qpm.yaml`: the same program as the installed `conceptlight`."""

import sys

from conceptlight_cli import main

if __name__ == "__main__":
    sys.exit(main())
