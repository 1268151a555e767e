"""Replays a problem's readings in time, scores how the nodes follow them, and names nodes that do not fit."""
