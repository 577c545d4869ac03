import os
import platform
import subprocess
import sys

import pytest

from howdah.tasktracker.daemon.runner_pool import FORK_SERVER_ENVIRONMENT

PROGRAM = """
import sys, numpy, psutil
from howdah.tasktracker.system.heap import trim_heap

buffers = [numpy.ones(20_000_000, numpy.uint8) for _ in range(int(sys.argv[1]))]
del buffers[:-1]
before = psutil.Process().memory_info().rss
trim_heap()
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's heap keeps its pages")
@pytest.mark.parametrize(("buffers", "is_trimmed"), [(4, False), (16, True)])
def test_heap_is_trimmed_only_above_threshold(buffers, is_trimmed):
    released = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, str(buffers)], env=os.environ | FORK_SERVER_ENVIRONMENT
    )
    assert (int(released) > 40_000_000) == is_trimmed
