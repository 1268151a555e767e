# Sourced by .ci/run, from the project's root, to give the container tests an engine.
#
# An engine that already answers is used as it is. Otherwise ../shared/tools/docker-lab starts a private
# one, with stand-ins for the two base images. With neither, the container tests skip.

docker_lab=$PWD/../shared/tools/docker-lab

docker_up() {
  local wheels
  mapfile -t wheels < <(python3 -c '
import tomllib
table = tomllib.load(open("pyproject.toml", "rb"))
print(*table["project"]["dependencies"], *table["build-system"]["requires"], sep="\n")')
  "$docker_lab" up &&
    "$docker_lab" python "$(sed -n 's/^FROM //p' Dockerfile)" "${wheels[@]}" &&
    "$docker_lab" mosquitto "$(sed -n 's/^ *image: //p' compose.yaml)" &&
    eval "$("$docker_lab" env)" || return
  # The lab has a network of its own; the tests start commands through this to reach published ports.
  export CONSENSOR_TEST_DOCKER_PREFIX="$docker_lab inside"
}

docker_down() {
  [ -z "${CONSENSOR_TEST_DOCKER_PREFIX:-}" ] || "$docker_lab" down
}

if [[ ${DOCKER_HOST:-} != *docker-lab* ]] && docker info >/dev/null 2>&1; then
  echo "Container tests will use the engine that is already running."
elif [ -x "$docker_lab" ]; then
  docker_up
else
  echo "There is no Docker engine, so the container tests will skip."
fi
