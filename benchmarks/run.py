"""`make bench`: the speed benchmarks, one after another."""

import argparse
import subprocess
import sys
from pathlib import Path

from common import hardware

NAMES = ["backend", "encoding", "bm25", "command", "scale"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"some of: {', '.join(NAMES)}")
    names = parser.parse_args().names
    print(hardware(), flush=True)
    sys.exit(max(subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py")]) for name in names))
