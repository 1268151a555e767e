"""Where a device's readings come from. A source feeds an `Intake`, and the agent takes from that."""

from node_agent.data.sources.intake import InputRecord, Intake, Reading
from node_agent.data.sources.log import LogFile
from node_agent.data.sources.threads import Program, Source, SourceState, StandardInput

__all__ = ["InputRecord", "Intake", "LogFile", "Program", "Reading", "Source", "SourceState", "StandardInput"]
