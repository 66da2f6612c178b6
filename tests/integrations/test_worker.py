import json
import os
import signal
import time

import pytest

from atfs_sdk import ConfigurationError, ProtectionFailed
from atfs_sdk.integrations.s3 import S3Handler, SendToQueue, Worker
from atfs_sdk.testing import FakeProtector
from tests.support import is_flipped_once, run_process, wait_until


def worker(aws, queue, traces, *options, **process):
    command = ["worker", queue, "-o", aws.output, "--visibility", 2, *options]
    protector = ["--protector", "tests.integrations.protectors:SCRIPTED"]
    return run_process(
        "atfs_sdk", *command, *protector, env=os.environ | {"TRACES": str(traces)}, **process
    )


def test_heartbeats_hold_a_message_and_sigterm_finishes_it(aws, png, tmp_path):
    queue, outcomes = aws.create_notified_queue("in/"), aws.create_queue()
    aws.put("in/slow.png", png)
    with worker(aws, queue, tmp_path, "--outcome-queue", outcomes) as process:
        wait_until((tmp_path / "slow").exists)
        time.sleep(3)  # past the visibility timeout
        assert aws.receive_bodies(queue) == []
        aws.put("in/later.png", png)
        process.send_signal(signal.SIGTERM)
        (tmp_path / "go").touch()
        assert process.wait(60) == 0
    assert aws.keys("out/") == ["out/in/slow.png"] and aws.count_messages(queue) == 1
    assert [(o["version"], o["status"]) for o in aws.receive_bodies(outcomes)] == [(1, "protected")]


def test_a_killed_worker_loses_nothing(aws, png, tmp_path):
    queue = aws.create_notified_queue("in/")
    for name in ("a", "once", "b c"):
        aws.put(f"in/{name}", png)
    with worker(aws, queue, tmp_path) as process:
        assert process.wait(60) == -signal.SIGKILL
    with worker(aws, queue, tmp_path) as process:
        wait_until(lambda: not aws.count_messages(queue))
        process.kill()
    assert [is_flipped_once(png, aws.get(key)) for key in aws.keys("out/")] == [True] * 3


def test_a_failing_message_is_retried_and_then_sent_to_the_dead_letter_queue(aws, png):
    fake, queue, dead = (
        FakeProtector(error=ProtectionFailed("no")),
        aws.create_queue(),
        aws.create_queue(),
    )
    event = aws.put("a", png)
    aws.sqs.send_message(QueueUrl=queue, MessageBody=json.dumps(event))
    handler = S3Handler(fake, aws.output, aws.s3)
    serving = Worker(handler, queue, aws.sqs, visibility=1, dead_letter_url=dead, max_attempts=2)
    wait_until(lambda: serving.poll(0) and not aws.count_messages(queue))
    assert len(fake.calls) == 2 and aws.receive_bodies(dead) == [event]
    with pytest.raises(ConfigurationError, match="Cannot reach"):
        Worker(handler, f"{queue}x", aws.sqs).run()


def test_a_worker_follows_deletes_and_logs_each_refusal_once(aws, png, tmp_path):
    queue = aws.create_notified_queue("in/", ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"])
    aws.put("in/a", png), aws.put("in/cut", png[:99])
    options = ["--follow-deletes", "--sizes", "16,32"]
    with (
        (tmp_path / "log").open("w") as log,
        worker(aws, queue, tmp_path, *options, stderr=log) as process,
    ):
        wait_until(lambda: not aws.count_messages(queue))
        assert aws.keys("out/") == ["out/in/a.16x16.png", "out/in/a.32x32.png"]
        aws.delete("in/a")
        wait_until(lambda: not aws.list_public_keys())
        process.kill()
    assert (tmp_path / "log").read_text().count("'in/cut'") == 1


def test_outcomes_can_go_to_a_fifo_queue(aws, png):
    name, fifo = f"{aws.bucket}.fifo", {"FifoQueue": "true"}
    queue = aws.sqs.create_queue(QueueName=name, Attributes=fifo)["QueueUrl"]
    aws.handler(FakeProtector(), on_outcome=SendToQueue(queue, aws.sqs))(aws.put("a", png))
    assert [outcome["output_keys"] for outcome in aws.receive_bodies(queue)] == [["out/a"]]
