"""Mosquitto configuration, and brokers for local runs."""
