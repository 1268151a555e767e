"""A sensor for tests. It prints two readings a second, and keeps its own log of them in its folder."""

import math
import os
import random
import sys
import time
from pathlib import Path

level, pause = 20 + 2 * int(sys.argv[1]) % 11, Path(sys.argv[2])
Path("sensor.pid").write_text(str(os.getpid()))
with Path("sensor.log").open("a", buffering=1) as log:
    while True:
        if not pause.exists():
            now = round(time.time(), 3)
            value = round(level + math.sin(now / 60) + random.uniform(-1.5, 1.5), 4)
            print(f'{{"time": {now}, "t": {value}}}')
            print(now, value, file=log)
        time.sleep(0.5)
