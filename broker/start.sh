# Starts Mosquitto under compose.yaml, with the files that the orchestrator has just generated.
set -e
umask 077
for file in mosquitto.conf passwords acl; do
  cat "/handover/$file" >"$file"
done

# The orchestrator holds this lock for as long as it lives. Given a path, flock would ask to create the
# file, which fs.protected_regular forbids for another user's file in a sticky folder.
(
  flock 9 9</handover/lock
  while sleep 1; do kill $$; done
) &
exec /usr/sbin/mosquitto -c mosquitto.conf
