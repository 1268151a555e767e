"""Puts agents in containers and on devices, each with its own credentials."""

#: Tells the Docker runner that compose has made the containers, and where their shared folders are.
HANDOVER_VARIABLE = "CONSENSOR_HANDOVER"
