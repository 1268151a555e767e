# `docker compose up` runs a scenario on Mosquitto and a set of agent containers, prints the scores,
# leaves the report in results/ and stops. These variables change the run (see docs/testbed.md):
#
#   SCENARIO      a bundled name, or a file inside FOLDER
#   FOLDER        where the scenario is, and where results/ goes; by default, this folder
#   AGENTS        how many agent containers share the nodes
#   OPTIONS       more for `consensor run`, such as "--set seed=2"
#   WATCH         true makes the run wait for its live view to be opened
#   WATCH_PORT    the live view's port on 127.0.0.1
#   AGENT_CPUS    each agent's share of a core
#   AGENT_MEMORY  each agent's memory

services:
  # Starts first, and generates this run's credentials. The others stop when it does.
  orchestrator:
    build: .
    pull_policy: build
    environment:
      SCENARIO: ${SCENARIO:-testbed}
      AGENTS: ${AGENTS:-8}
      OPTIONS: ${OPTIONS:-}
      WATCH_PORT: ${WATCH_PORT:-8765}
      TERM: dumb
    tty: ${WATCH:-false}  # a run in a terminal waits for its viewer
    ports:
      - 127.0.0.1:${WATCH_PORT:-8765}:${WATCH_PORT:-8765}
    volumes:
      - ${FOLDER:-.}:/project
      - for-broker:/handover/broker
      - for-agents:/handover/agents
    healthcheck:
      test: [CMD, test, -S, /handover/agents/socket]
      interval: 1s
      start_period: 10m
    stop_grace_period: 1m  # to save the results so far
    # SELinux would deny the folder and the socket between containers, unless the folder were relabelled.
    security_opt: &unlabelled [label=disable]

  broker:
    image: eclipse-mosquitto:2.0
    user: 1883:1883
    working_dir: /mosquitto/config
    entrypoint: [sh, /handover/start.sh]
    restart: on-failure:3
    depends_on:
      orchestrator: {condition: service_healthy}
    networks: [default, radio]
    volumes:
      - for-broker:/handover:ro
    cap_drop: [ALL]
    security_opt: *unlabelled

  agent:
    build: node_agent
    pull_policy: build
    command: [python, -m, node_agent.agent.replica, /handover/socket]
    depends_on:
      broker: {condition: service_started}
    networks: [radio]
    volumes:
      - for-agents:/handover:ro
    cap_drop: [ALL]
    security_opt: *unlabelled
    deploy:
      replicas: ${AGENTS:-8}
      resources:
        limits:  # by default, about a Raspberry Pi Zero 2
          cpus: ${AGENT_CPUS:-0.5}
          memory: ${AGENT_MEMORY:-512m}
          pids: 64

# Agents reach the broker and each other, and neither the live view nor the outside.
networks:
  radio:
    internal: true

# In memory, and emptied when the last container that uses it stops.
volumes:
  for-broker:
    driver_opts: &memory {type: tmpfs, device: tmpfs, o: "size=64m,mode=1777"}
  for-agents:
    driver_opts: *memory
