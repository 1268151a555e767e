"""The waves of exact least squares between areas in one process, with no network to wait for."""

from node_agent.algorithms.grid.maths.data import AreaData
from node_agent.algorithms.grid.wls.area import Area
from node_agent.algorithms.grid.wls.control import GaussNewtonControl
from node_agent.algorithms.grid.wls.messages import Do, WlsCommand, WlsReply
from node_agent.algorithms.grid.wls.progress import WlsProgress


class Waves:
    """`children` lists each area's, by place. The first area is the root."""

    def __init__(self, data: list[AreaData], children: list[list[int]], control: GaussNewtonControl) -> None:
        self.areas = [Area(each) for each in data]
        self.memories = [area.remember() for area in self.areas]
        self._children, self._control, self._progress = children, control, WlsProgress()

    def run(self) -> None:
        """Estimate every scan that has no result."""
        command = self.areas[0].first_command(self.memories[0])
        if self._progress.warm:
            command.do = Do.BEGIN
        while total := self._wave(0, command):
            command = self._control.next_command(self._progress, command, total)

    def _wave(self, place: int, command: WlsCommand) -> WlsReply | None:
        area, memory, children = self.areas[place], self.memories[place], self._children[place]
        forward = area.obey(memory, command)
        onward = forward if isinstance(forward, list) else [forward] * len(children)
        replies = [self._wave(child, each) for child, each in zip(children, onward, strict=True)]
        if Do.REST in command.do:
            return None
        return area.reply(memory, command, [reply for reply in replies if reply])
