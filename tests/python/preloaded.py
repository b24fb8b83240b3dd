"""Runs Python with these arguments, able to load a library that has been built with sanitizers."""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "launch"))

from command import client_environment

os.execve(sys.executable, [sys.executable, *sys.argv[1:]], client_environment())
