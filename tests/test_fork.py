"""A fork during another thread's first call."""

from tests.support import run_python

CODE = """
import faulthandler, os, threading, time
from atfs_sdk import Protector
from atfs_sdk.integrations.gate import Gate

gate, pids = Gate(Protector(preset="fast", max_side=32)), []
call = lambda: gate.protect_sizes("examples/astronaut.jpg", [None])
thread = threading.Thread(target=call)
thread.start()
while thread.is_alive() and len(pids) < 6:
    time.sleep(0.02)
    if (pid := os.fork()) == 0:
        faulthandler.dump_traceback_later(60, exit=True)
        call()
        os._exit(0)
    pids.append(pid)
print({os.waitpid(pid, 0)[1] for pid in pids})
"""


def test_no_child_hangs_on_an_import_that_another_thread_had_started():
    assert run_python(CODE) == "{0}"


def test_a_child_does_not_use_the_memory_arena_that_its_parent_registered():
    code = """
import contextlib, os, onnxruntime
from atfs_sdk.one_pass.runtime import create_session_options

def uses_shared_arena():
    with contextlib.suppress(RuntimeError):
        options = create_session_options(onnxruntime)
        return options.get_session_config_entry("session.use_env_allocators")

print(uses_shared_arena(), flush=True)
if os.fork() == 0:
    print(uses_shared_arena(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python(code).split() == ["1", "None"]
