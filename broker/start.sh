# Starts Mosquitto under compose.yaml, with the files that the orchestrator has just generated.
set -e
umask 077
for file in mosquitto.conf passwords acl; do
  cat "/handover/$file" >"$file"
done

# The orchestrator holds this lock for as long as it lives.
(
  flock /handover/lock true
  while sleep 1; do kill $$; done
) &
exec /usr/sbin/mosquitto -c mosquitto.conf
