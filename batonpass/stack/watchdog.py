"""Runs a command until standard input closes, so that it cannot outlive a parent that was killed.

Exits with 0 only if the command was asked to stop and did so in time. Uses the standard library
alone.
"""

import os
import signal
import subprocess
import sys
import threading

STOP_SECONDS = 10


def main() -> int:
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    asked = threading.Event()

    def stop() -> None:
        asked.set()
        child.send_signal(signal.SIGINT)
        child.send_signal(signal.SIGCONT)
        timer = threading.Timer(STOP_SECONDS, child.kill)
        timer.daemon = True
        timer.start()

    def stop_when_orphaned() -> None:
        os.read(0, 1)
        stop()

    signal.signal(signal.SIGTERM, lambda *_: stop())
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    was_killed = child.wait() == -signal.SIGKILL
    return 0 if asked.is_set() and not was_killed else 1


if __name__ == "__main__":
    # A shell starts background jobs with SIGINT ignored, and children would inherit that.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(main())
