"""The agent: hosts some nodes and carries their messages over MQTT. docs/protocol.md has the rules."""
