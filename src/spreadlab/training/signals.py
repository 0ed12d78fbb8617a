"""The signals on which a run saves and stops."""

import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from spreadlab.errors import SpreadlabError

# Before a time limit, submitit has SLURM send USR2, and scripts written for Lightning USR1.
STOP_SIGNALS = tuple(
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
    if hasattr(signal, name)
)

Handler = Callable[[int, object], None]


class Interrupted(SpreadlabError):
    def __init__(self, message: str, received: Collection[int] = ()):
        super().__init__(message)
        self.received = received


@contextmanager
def listening(handler: Handler) -> Iterator[None]:
    """Send the stop signals to `handler` for a while. Only the main thread can have handlers."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, replaced in previous.items():
            signal.signal(number, replaced)


def pass_on_to_submitit(interruption: Interrupted) -> None:
    """Its handler requeues the job and exits, which had to wait until the run was saved.

    It returns in every task but the first. Those exit with 0, or SLURM might end the job first.
    """
    for number in interruption.received:
        if signal.Signals(number).name == "SIGUSR2" and callable(signal.getsignal(number)):
            signal.raise_signal(number)
            sys.exit(0)
