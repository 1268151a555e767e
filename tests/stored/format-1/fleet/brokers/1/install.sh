#!/bin/sh
# Installs this kit as a service. Run it as root, after `apt install mosquitto`.
set -eu
cd "$(dirname "$0")"

install -d -o mosquitto -m 700 /etc/consensor-broker
install -o mosquitto -g mosquitto -m 600 mosquitto.conf passwords acl ca.crt server.crt server.key /etc/consensor-broker
install -m 644 consensor-broker.service /etc/systemd/system
systemctl daemon-reload
systemctl enable consensor-broker
systemctl restart consensor-broker
