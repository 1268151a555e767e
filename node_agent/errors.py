"""The two failures that users see as a message instead of a traceback."""


class InputError(ValueError):
    """The user's input is wrong. Each problem names its file, field and cause. Exit status 2."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RunError(RuntimeError):
    """The input was sound but the run could not go on. Exit status 1."""
