"""Finishing a step that must not be cut in half."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
#: Someone who presses Ctrl-C this often wants out, whatever is lost.
INSISTENT = 4


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C, SIGTERM and SIGHUP back until the block has ended."""
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield
        return
    held: list[int] = []

    def hold(number: int, frame: object) -> None:
        held.append(number)
        if len(held) >= INSISTENT:
            raise KeyboardInterrupt

    handlers = {ending: signal.getsignal(ending) for ending in ENDINGS}
    handlers = {ending: own for ending, own in handlers.items() if own not in (signal.SIG_IGN, None)}
    for ending in handlers:
        signal.signal(ending, hold)
    try:
        yield
    finally:
        for ending, handler in handlers.items():
            signal.signal(ending, handler)
    if held:
        signal.raise_signal(held[0])
