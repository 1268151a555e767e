#!/bin/sh
# Installs this kit as a service. Run it as root, after `apt install mosquitto`.
set -eu
cd "$(dirname "$0")"

install -d -o mosquitto -m 700 /etc/consensor-broker
for file in *; do
  case $file in
    install.sh | *.service) ;;
    *) install -o mosquitto -g mosquitto -m 600 "$file" /etc/consensor-broker ;;
  esac
done

# Ubuntu's AppArmor profile keeps Mosquitto to its own files. Local rules belong in this file.
if [ -e /etc/apparmor.d/mosquitto ]; then
  rule='/etc/consensor-broker/{,*} rwk,'
  grep -qsxF "$rule" /etc/apparmor.d/local/mosquitto || printf '\n%s\n' "$rule" >>/etc/apparmor.d/local/mosquitto
  if aa-enabled --quiet; then apparmor_parser --replace /etc/apparmor.d/mosquitto; fi
fi

install -m 644 consensor-broker.service /etc/systemd/system
systemctl daemon-reload
systemctl enable consensor-broker
systemctl restart consensor-broker
