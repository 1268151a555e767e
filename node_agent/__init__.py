"""All that a device needs: the algorithms, the round engine and the MQTT link."""
