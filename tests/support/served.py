"""`redraft serve` as a process on a free loopback port."""

import re
import subprocess
from contextlib import contextmanager

from support.files import REDRAFT


@contextmanager
def serve_process(target, *flags):
    """Yields the process, with its `url`. When the block ends it has sent its traces, and has a `log` of warnings."""
    command = [*REDRAFT, "serve", *map(str, (target, "--port", 0, *flags))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())
            assert address, process.stderr.read()
            process.url = address[0]
            yield process
        finally:
            process.terminate()
            process.log = process.communicate(timeout=120)[1]
