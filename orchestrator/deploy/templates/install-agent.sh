#!/bin/sh
# Installs this kit as a service, or updates it. Run it as root, after `apt install python3-venv`.
set -eu
cd "$(dirname "$0")"

if grep -qxF 'data = "-"' agent.toml && [ ! -x sensor ]; then
  echo "Add to this kit a program called sensor, which prints a line for each reading." >&2
  exit 2
fi

umask 022
python3 -m venv /opt/consensor
/opt/consensor/bin/pip install --quiet --only-binary numpy,scipy,msgspec ./consensor-agent.zip

# The wheels for 32-bit Raspberry Pi OS leave OpenBLAS to the system.
loads() { /opt/consensor/bin/python -c 'import msgspec, numpy, scipy.linalg'; }
if ! loads 2>/dev/null; then
  apt-get install --yes libopenblas0-pthread
  loads
fi

id consensor >/dev/null 2>&1 || useradd --system --user-group --home-dir /var/lib/consensor consensor
for group in dialout gpio i2c spi; do  # for the sensor program
  if getent group $group >/dev/null; then usermod --append --groups $group consensor; fi
done
install -d -g consensor -m 750 /etc/consensor
cp -R . /etc/consensor
chown -R root:consensor /etc/consensor
chmod -R u=rwX,g=rX,o= /etc/consensor
install -m 644 consensor-agent.service /etc/systemd/system
systemctl daemon-reload
systemctl enable consensor-agent
systemctl restart consensor-agent
