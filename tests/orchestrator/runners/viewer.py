"""Does what a person at the live view might: `python viewer.py URL`. Prints the rounds that it saw, as JSON.

It is a program of its own, since the view may be served in the Docker engine's network namespace.
"""

import json
import sys
import time
import urllib.request

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(
        urllib.request.Request(sys.argv[1] + path, data, {"X-Consensor": "1"}), timeout=60
    ) as reply:
        return json.loads(reply.read() or "null")


if __name__ == "__main__":
    rounds, has_cut = {0}, False
    while not (state := ask("state"))["finished"]:
        rounds.update(frame["round"] for frame in state["frames"])
        if state["steerable"] and max(rounds) and not has_cut:
            ask("command", {"stage": state["stage"], "kind": "cut", "nodes": ["0", "1"]})
            ask("speed", "full")
            has_cut = True
        time.sleep(0.05)
    print(json.dumps(sorted({*rounds, state["frames"][0]["round"]})))
