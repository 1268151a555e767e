"""The orchestrator's side of a run over MQTT, whoever launches the agents."""
