"""The command line as a user has it, without pandas. Writes its peak MB to the file PEAK."""

import os
import sys
from pathlib import Path

from benchmarks.worker import Clock, hide_pandas

if __name__ == "__main__":
    hide_pandas()
    from tallytree.cli.main import execute

    with (clock := Clock())():
        status = execute(sys.argv[1:])
    Path(os.environ["PEAK"]).write_text(str(clock.peak_mb))
    sys.exit(status)
