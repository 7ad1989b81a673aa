"""`python -m conceptlight_cli`, by which a sweep starts each fit."""

import sys

from conceptlight_cli import main

if __name__ == "__main__":
    sys.exit(main())
