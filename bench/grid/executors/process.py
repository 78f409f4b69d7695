"""A worker in a process of its own. It reads its plan from standard input, and ends when that closes."""

import gc
import os
import pickle
import signal
import sys
import threading
from pathlib import Path

STOPPED = 75
"""The exit status when no other worker could do better. The reason is in the file that the command names."""


def _end_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def _main(reason_file: Path) -> None:
    # Ctrl-C reaches the whole process group. The parent decides what to do about it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.getenv("SUBMITIT_EXECUTOR"):
        # So does Slurm's warning of a pre-emption, on which submitit requeues the job.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gc.set_threshold(100_000)

    from milbench.audit.plugins import load_plugins
    from milbench.errors import InputError, Problems
    from milbench.grid.worker import Worker

    try:
        plan, device = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        os._exit(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        load_plugins(plan.plugins, Problems())
        Worker(plan, device).work()
    except InputError as error:
        reason_file.write_text(str(error))
        sys.exit(STOPPED)
    sys.stdout.flush()
    # Tearing PyTorch down takes half a second, and all is stored.
    os._exit(0)


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
