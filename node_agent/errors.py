"""The two failures that users see as a message instead of a traceback."""

import traceback


class InputError(ValueError):
    """The user's input is wrong. Each problem names its file, field and cause. Exit status 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RunError(RuntimeError):
    """The input was sound but the run could not go on. Exit status 1."""


def in_words(error: BaseException) -> str:
    """One line. For any other error than these two, its type and the last place outside a library."""
    if isinstance(error, InputError | RunError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    place = f" (at {own[-1].filename.rpartition('/')[2]}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.500}{place}"
