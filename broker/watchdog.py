"""Leads a process group, and kills it when standard input closes: however its parent ended, it has.

It is run as a script, with the folder to remove as its argument.
"""

import os
import shutil
import signal
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # which comes if the parent dies while a member is stopped
    sys.stdin.buffer.read()
    group = os.getpid()
    if os.fork():
        os.wait()
    else:  # step out of the group, to outlive it and clear up
        os.setsid()
        os.killpg(group, signal.SIGKILL)
        shutil.rmtree(sys.argv[1], ignore_errors=True)
