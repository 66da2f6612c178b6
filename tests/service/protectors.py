"""Protectors for the services that tests start, which import them by name."""

import os
import signal
import threading
import time
from pathlib import Path

from atfs_sdk import ConfigurationError
from atfs_sdk.testing import FakeProtector


class ScriptedHook:
    """Acts on an upload's name, and writes marker files in the directory that TRACES names."""

    def __init__(self):
        self.cannot_be_pickled = threading.Lock()

    def should_protect(self, upload):
        traces = Path(os.environ["TRACES"])
        (traces / f"worker-{os.getpid()}").touch()
        if (traces / "die").exists():
            (traces / "die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        while upload.name == "slow" and not (traces / "go").exists():
            time.sleep(0.05)


class BrokenProtector(FakeProtector):
    def warm_up(self):
        raise ConfigurationError("The weights are missing.")


SCRIPTED = FakeProtector(hooks=[ScriptedHook()])
BROKEN = BrokenProtector()
