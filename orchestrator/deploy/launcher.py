"""What differs between processes, containers and a fleet: where the broker is, and who starts the agents."""

from dataclasses import dataclass

from node_agent.transport.access import Access


class Launcher:
    """As it stands, it controls nothing: the agents are started elsewhere. They go by name."""

    #: Whether `start` and `kill` work. Then a crash event kills an agent that hosts that node alone.
    controls = False

    def can_start(self, name: str) -> bool:
        """Whether this agent, which died unplanned, can be started again."""
        return self.controls

    def start(self, name: str) -> None:
        """Start the agent, or start it again with the state folder that it had. Need not wait."""

    def kill(self, name: str) -> None:
        """End it at once, with no chance to clear up. It may be dead already."""

    def exited(self, name: str) -> str | None:
        """Why it ended; None while it runs, or if there is no telling. Asked only of silent agents."""
        return None

    def tend(self) -> None:
        """The broker cannot be reached: start it again, if it is ours and has died."""


@dataclass(frozen=True)
class Deployment:
    access: Access
    fleet: str
    launcher: Launcher
    standing: bool = False  # the scenario is the one that the agents run as their stored job
    unscored: bool = False  # its table only stands in for the devices' readings
