"""Where a device's readings come from. A source feeds an `Intake`, and the agent takes from that."""

from node_agent.data.sources.intake import Intake, Reading, Record
from node_agent.data.sources.log import LogFile
from node_agent.data.sources.threads import Program, Source, SourceState, StandardInput

__all__ = ["Intake", "LogFile", "Program", "Reading", "Record", "Source", "SourceState", "StandardInput"]
