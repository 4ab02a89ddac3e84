"""`make bench`: the speed benchmarks, one after another. Any script in this folder is one."""

import argparse
import subprocess
import sys
from pathlib import Path

from common import hardware

FOLDER = Path(__file__).parent
NO_BENCHMARKS = {"run", "contamination", "openicl_peer", "shot_quality", "task_survey"}
ONLY_BY_NAME = {"gpu", "vllm_backend"}  # they need a GPU, or vLLM

if __name__ == "__main__":
    scripts = {path.stem for path in FOLDER.glob("*.py") if '__name__ == "__main__"' in path.read_text("utf-8")}
    known = sorted(scripts - NO_BENCHMARKS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(known)}")
    names = parser.parse_args().names or [name for name in known if name not in ONLY_BY_NAME]
    if unknown := set(names) - set(known):
        parser.error(f"there is no benchmark {min(unknown)!r}. Choose from: {', '.join(known)}")
    print(hardware(), flush=True)
    sys.exit(max(subprocess.call([sys.executable, FOLDER / f"{name}.py"]) for name in names))
