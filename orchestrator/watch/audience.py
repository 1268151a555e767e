"""The pages that are open on a live view."""

import math
import threading
import time

#: A page that has not asked for this long is gone.
ABSENT_S = 15.0
#: The longest that the command lingers for every page to fetch the ending.
FAREWELL_S = 6.0
#: A page that has left may be reloading, for this long.
RELOAD_S = 5.0
MOST_PAGES = 64


class Audience:
    """Pages go by a name that each makes up. Use it while holding `changed`."""

    def __init__(self, changed: threading.Condition) -> None:
        self._changed = changed
        self._asked_at: dict[str, float] = {}
        self._left_at = -math.inf

    @property
    def present(self) -> bool:
        return any(time.monotonic() - at < ABSENT_S for at in self._asked_at.values())

    @property
    def expected(self) -> bool:
        return self.present or time.monotonic() - self._left_at < RELOAD_S

    def asked(self, page: str) -> None:
        self._asked_at.pop(page, None)
        self._asked_at[page] = time.monotonic()
        if len(self._asked_at) > MOST_PAGES:
            del self._asked_at[next(iter(self._asked_at))]
        self._changed.notify_all()

    def left(self, page: str) -> None:
        """It was closed, or it has shown the ending."""
        self._asked_at.pop(page, None)
        self._left_at = time.monotonic()
        self._changed.notify_all()

    def see_out(self) -> None:
        self._changed.wait_for(lambda: not self.present, FAREWELL_S)
