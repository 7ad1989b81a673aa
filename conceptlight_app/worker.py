"""The process of one refit: it imports the engine, waits for its job on standard input, and tells how it goes."""

import gc
import json
import logging
import sys
from typing import Any

from conceptlight.errors import InputError
from conceptlight_pipelines.launch import console
from conceptlight_pipelines.launch.signals import Signals, Stopped

MARK = "conceptlight says "


class _Messages(logging.Handler):
    fit: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        run = self.fit and self.fit.path and str(self.fit.path.absolute())
        said = {"text": record.getMessage().strip(), "is_warning": record.levelno >= logging.WARNING, "run": run}
        print(f"\n{MARK}{json.dumps(said)}", flush=True)


def main() -> int:
    import conceptlight.encoders.hugging_face  # noqa: F401 (the usual encoder's library, which takes seconds)
    from conceptlight_pipelines.config.reading import read_config
    from conceptlight_pipelines.config.sources import from_file
    from conceptlight_pipelines.fitting import Fit

    gc.freeze()  # Looking for garbage among the imports' objects would slow the refit.
    # Lightning starts any further ranks with these same arguments.
    sys.argv[1:] = sys.argv[1:] or [sys.stdin.readline()]
    if not sys.argv[1].strip():  # The page has gone.
        return 0
    job, log = json.loads(sys.argv[1]), logging.getLogger("conceptlight")
    log.addHandler(messages := _Messages())
    with console.console(own_lines=False), Signals() as signals:
        console.quieten_libraries()
        try:
            configs = [source for name in job["configs"] for source in from_file(name)]
            messages.fit = Fit(read_config(configs, (), job["options"], trusts_code=job["trusts_code"]), signals)
            messages.fit.run()
        except InputError as error:
            log.error("%s", console.error_line(error).removeprefix("error: "))
            return console.BAD_INPUT
        except Stopped:
            return 128 + (signals.received or 0)
    return 0


if __name__ == "__main__":
    sys.exit(main())
