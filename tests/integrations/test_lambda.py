"""The Lambda handler, with the real protector."""

import json
import os
import queue
import re
import runpy
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from atfs_sdk.integrations.s3.environment import create_handler
from tests.integrations.aws import wrap_in_sqs
from tests.support import ROOT, compute_difference, decode_image, make_portrait, run_process


@contextmanager
def run_lambda_runtime(event):
    """Lambda's Runtime API, with one event to give. Yields its address and the replies."""
    events, replies = [event], queue.Queue()

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            if not events:
                return
            body = json.dumps(events.pop()).encode()
            self.send_response(200)
            self.send_header("Lambda-Runtime-Aws-Request-Id", "1")
            self.send_header("Lambda-Runtime-Deadline-Ms", str(2**42))
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            replies.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(202)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", replies
        server.shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="awslambdaric needs Linux")
def test_the_lambda_handler_runs_under_awslambdaric_with_a_read_only_home(aws, png):
    outcomes = aws.create_queue()
    with run_lambda_runtime(wrap_in_sqs(aws.put("a b.png", png))) as (address, replies):
        # Not even root can create a file in /proc.
        variables = {"HOME": "/proc", "AWS_LAMBDA_RUNTIME_API": address, "ATFS_EPSILON": "4/255"}
        variables |= {"ATFS_OUTPUT": aws.output, "ATFS_OUTCOME_QUEUE": outcomes}
        with run_process(
            "awslambdaric", "atfs_sdk.integrations.s3.lambda_handler", env=os.environ | variables
        ):
            assert replies.get(timeout=120) == {"batchItemFailures": []}
    assert compute_difference(decode_image(aws.get("out/a b.png")), make_portrait()).max() == 4
    assert [outcome["output_key"] for outcome in aws.receive_bodies(outcomes)] == ["out/a b.png"]


TEMPLATE = ROOT / "integrations/aws_lambda/template.yaml"


def test_the_templates_for_the_image_and_the_zip_pass_cfn_lint(tmp_path):
    text = runpy.run_path(TEMPLATE.with_name("build_zip.py"))["create_zip_template"]("3.14")
    assert "Runtime: python3.14" in text and "Dockerfile" not in text
    (tmp_path / "zip.yaml").write_text(text)
    command = [Path(sys.executable).with_name("cfn-lint"), TEMPLATE, tmp_path / "zip.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_templates_variables_make_a_handler_and_deletes_need_a_choice():
    text = TEMPLATE.read_text()
    parameters = yaml.load(text, yaml.BaseLoader)["Parameters"]
    assert "Default" not in parameters["FollowDeletes"]
    values = {"Sizes": parameters["Sizes"]["Default"], "FollowDeletes": "true"}
    values["s3://${Output}/"] = "s3://b/"
    variables = re.findall(r'(ATFS_\w+): (?:!\w+ )?"?([^"\n]*)', text)
    policy = create_handler({name: values.get(value, value) for name, value in variables}).policy
    assert policy.follow_deletes and policy.sizes is None
    assert int(parameters["MemorySize"]["Default"]) <= 3008  # a new account's quota
