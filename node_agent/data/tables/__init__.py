"""Tables as people save them. Devices and the orchestrator share this reader.

`header` finds the separator and the columns, `body` and `plain` read the rows, `cells` turns text
into numbers, `files` opens a file within the limits, and `local` is what a device calls.
"""

from node_agent.data.tables.local import read_rows, stream_rows

__all__ = ["read_rows", "stream_rows"]
