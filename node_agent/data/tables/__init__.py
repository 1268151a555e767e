"""What devices and the orchestrator share for reading tables as people save them.

`header` finds the separator and the columns, `rows` tells data from notes, `cells` turns text into numbers,
`records` flattens JSON, `codes` lists missing-value codes, and `files` opens a file within the limits.
`stream` is a device's own reader; the orchestrator uses pyarrow.
"""
