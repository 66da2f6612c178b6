"""Protectors for the processes that tests start, which import them by name."""

import os
import signal
import time
from pathlib import Path

from atfs_sdk.testing import FakeProtector


class ScriptedHook:
    """Acts on an upload's name, and writes marker files in the directory that TRACES names."""

    def should_protect(self, upload):
        name = Path(upload.name).stem
        trace = Path(os.environ["TRACES"], name)
        first = not trace.exists()
        trace.touch()
        if name == "deadly" or (name == "once" and first):
            os.kill(os.getpid(), signal.SIGKILL)
        while name == "slow" and not trace.with_name("go").exists():
            time.sleep(0.05)


SCRIPTED = FakeProtector(hooks=[ScriptedHook()])
