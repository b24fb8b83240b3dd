"""Runs a command, and prints "peak" and its largest resident memory in KiB.

A child inherits the peak of the process that starts it, so this one imports next to nothing.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    status = subprocess.call(sys.argv[1:], close_fds=False)
    # One write, so that the lines of several ranks do not mix.
    sys.stdout.write(f"peak {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}\n")
    sys.exit(status)
