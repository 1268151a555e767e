"""The largest inputs that Consensor accepts. Past them it refuses before doing the work."""

MAX_NODES = 200_000
MAX_LINKS = 5_000_000
MAX_ROUNDS = 1_000_000_000
MAX_TRIALS = 100_000
MAX_DELAY = 1000
MAX_SCENARIO_BYTES = 16 * 2**20
