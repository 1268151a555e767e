"""Puts agents in containers and on devices, each with its own credentials."""
