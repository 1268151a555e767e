"""The round engine: hosts, mailboxes, faults, energy and the wire format. No I/O."""
