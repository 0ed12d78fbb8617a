"""The program of a process that a run's leader has started. See `ranks.py`."""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path

from spreadlab.runs.signals import STOP_SIGNALS


def main() -> None:
    for number in STOP_SIGNALS:  # the leader decides when to stop
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_the_leader, daemon=True).start()

    import torch  # takes seconds, in which neither a signal nor the leader's death may be missed

    from spreadlab.runs.ranks import connected

    torch.set_flush_denormal(True)
    team, store_path, work = pickle.loads(Path(sys.argv[1]).read_bytes())
    store = torch.distributed.FileStore(str(store_path), team.size)
    store.add("arrived", 1)
    with connected(team, store):
        try:
            work(team)
        except Exception:
            sys.excepthook(*sys.exc_info())  # before the leader finds the connection closed
            raise SystemExit(1) from None


def _exit_with_the_leader() -> None:
    """The leader holds the other end of standard input, which closes however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
