import inspect
import json
from types import SimpleNamespace
from urllib.parse import quote_plus

import pytest

from atfs_sdk import ConfigurationError, ProtectionFailed, Protector, Size
from atfs_sdk.integrations.logs import LoggingHook
from atfs_sdk.integrations.s3 import ObjectOutcome, S3Handler
from atfs_sdk.integrations.s3.environment import _get_parsers, create_handler
from atfs_sdk.integrations.s3.objects import ObjectJob
from atfs_sdk.testing import FakeProtector
from tests.integrations.aws import wrap_in_sqs
from tests.support import is_flipped_once

KEY = "in/a b+c%20[é].png"


@pytest.fixture
def handler(aws):
    class FailOnRequest:
        def should_protect(self, upload):
            assert "fail" not in upload.name

    return S3Handler(FakeProtector(hooks=[FailOnRequest()]), aws.output, aws.s3)


def create_eventbridge_event(aws, key):
    details = {"key": key, "etag": aws.head(KEY)["ETag"].strip('"')}
    return {
        "source": "aws.s3",
        "detail-type": "Object Created",
        "detail": {"bucket": {"name": aws.bucket}, "object": details},
    }


ROUTES = {
    "direct": lambda aws, event: event,
    "sqs": lambda aws, event: wrap_in_sqs(event),
    "sns": lambda aws, event: {
        "Records": [{"EventSource": "aws:sns", "Sns": {"Message": json.dumps(event)}}]
    },
    "sns in sqs": lambda aws, event: wrap_in_sqs(
        {"Type": "Notification", "Message": json.dumps(event)}
    ),
    "eventbridge": lambda aws, event: create_eventbridge_event(aws, KEY),
    "eventbridge, encoded": lambda aws, event: create_eventbridge_event(aws, quote_plus(KEY)),
    "eventbridge in sqs": lambda aws, event: wrap_in_sqs(create_eventbridge_event(aws, KEY)),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_finds_a_key_with_special_characters(aws, handler, png, route):
    response = handler(ROUTES[route](aws, aws.put(KEY, png)), None)
    assert is_flipped_once(png, aws.get(f"out/{KEY}"))
    assert (
        response == {"batchItemFailures": []}
        or response["outcomes"][0]["output_key"] == f"out/{KEY}"
    )


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_batch_operations_get_a_code_for_each_task(aws, handler, png, version):
    files = {KEY: png, "cut": png[:99], "fail": png, "text": b"text"}
    bucket = (
        {"s3Bucket": aws.bucket}
        if version == "2.0"
        else {"s3BucketArn": f"arn:aws:s3:us-east-1:1:{aws.bucket}"}
    )
    tasks = [
        aws.put(k, d) and {"taskId": k, "s3Key": quote_plus(k), "s3VersionId": None} | bucket
        for k, d in files.items()
    ]
    response = handler({"invocationSchemaVersion": version, "invocationId": "i", "tasks": tasks})
    assert {r["taskId"]: r["resultCode"] for r in response.pop("results")} == {
        KEY: "Succeeded",
        "cut": "PermanentFailure",
        "fail": "TemporaryFailure",
        "text": "Succeeded",
    }
    assert response == {
        "invocationSchemaVersion": version,
        "invocationId": "i",
        "treatMissingKeysAs": "PermanentFailure",
    }


def get_failed_ids(response):
    return [failure["itemIdentifier"] for failure in response["batchItemFailures"]]


def test_only_messages_with_a_retryable_error_are_reported(aws, handler, png):
    events = [
        aws.put("cut", png[:99]),
        aws.put("fail", png),
        aws.put("a", png),
        {"Event": "s3:TestEvent"},
        ["junk"],
    ]
    assert get_failed_ids(handler(wrap_in_sqs(*events, queue="uploads.fifo"))) == [
        "m1",
        "m2",
        "m3",
        "m4",
    ]
    expiring_context = SimpleNamespace(get_remaining_time_in_millis=lambda: 2000)
    assert get_failed_ids(handler(wrap_in_sqs(*events), expiring_context)) == [
        "m1",
        "m2",
        "m3",
        "m4",
    ]
    assert aws.keys("out/") == []
    assert get_failed_ids(handler(wrap_in_sqs(*events))) == ["m1", "m4"] and aws.keys("out/") == [
        "out/a"
    ]


def test_lambda_gets_an_error_unless_it_is_known_to_read_the_reply(aws, png):
    context = SimpleNamespace(invoked_function_arn="arn:aws:lambda:us-east-1:1:function:protect")
    event, protector = wrap_in_sqs(["junk"], aws.put("a", png)), FakeProtector()
    with pytest.raises(ProtectionFailed, match="ReportBatchItemFailures"):
        aws.handler(protector)(event, context)
    assert aws.list_public_keys() == ["out/a"]
    assert get_failed_ids(
        aws.handler(protector, report_batch_item_failures=True)(event, context)
    ) == ["m0"]


def test_a_direct_event_raises_for_a_retry_after_trying_every_object(aws, handler, png):
    with pytest.raises(ProtectionFailed):
        handler({"Records": aws.put("fail", png)["Records"] + aws.put("a", png)["Records"]})
    assert aws.keys("out/") == ["out/a"]


def test_other_event_names_are_ignored_and_foreign_events_are_errors(aws, handler, png):
    aws.put("a", png)
    assert handler(aws.event("a", "ObjectTagging:Put")) == {"outcomes": []}
    for name in ("Post", "Copy", "CompleteMultipartUpload"):
        assert (
            handler(aws.event("a", f"ObjectCreated:{name}"))["outcomes"][0]["status"] == "protected"
        )
    with pytest.raises(ConfigurationError, match="not an S3 event"):
        handler({"httpMethod": "GET"})


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "output"),
        ({"ATFS_OUTPUT": "bucket/out"}, "s3://"),
        ({"ATFS_IN_PLACE": "true"}, "secret"),
        ({"ATFS_IN_PLACE": "maybe"}, "ATFS_IN_PLACE"),
        ({"ATFS_OUTPUT": "s3://b/", "ATFS_EPSILON": "6"}, "6/255"),
        ({"ATFS_OUTPUT": "s3://b/", "ATFS_PURGE_VERSIONS": "1"}, "delete_originals"),
        ({"ATFS_OUTPT": "s3://b/"}, "not a setting"),
    ],
)
def test_invalid_variables_are_named(variables, cause):
    with pytest.raises(ConfigurationError, match=cause):
        create_handler(variables)


def test_variables_follow_the_keywords(monkeypatch):
    keywords = inspect.signature(Protector).parameters
    assert set(_get_parsers(Protector)) == set(keywords)
    variables = {"OUTPUT": "s3://b/", "REDO_OUTDATED": "true", "FOLLOW_DELETES": "0", "TOKEN": "t"}
    variables |= {"SIZES": "320, 20x10:crop", "QUALITY": "80", "MARK_NO_AI_TRAINING": "True"}
    handler = create_handler({f"ATFS_{name}": text for name, text in variables.items()})
    assert handler.policy.redo_outdated and not handler.policy.follow_deletes
    assert handler.policy.sizes == (Size(320, 320), Size(20, 10, crop=True))
    output = handler._gate.protector.output
    assert output.quality == 80 and output.mark_no_ai_training is True


def test_a_variable_takes_extractors_as_the_command_does():
    variables = {"ATFS_OUTPUT": "s3://b/", "ATFS_PRESET": "strong"}
    handler = create_handler(variables | {"ATFS_EXTRACTORS": "sd@0.5, vq=owner/name/movq"})
    extractors = handler._gate.protector.settings.weighted_extractors
    expected = [("sd", 0.5), ("owner/name/movq", 1)]
    assert [(extractor.name, weight) for extractor, weight in extractors] == expected


FLAGS = [
    name
    for name, parameter in inspect.signature(S3Handler).parameters.items()
    if parameter.default is False
]


@pytest.mark.parametrize("value", ["false", "", 0, 1, None])
@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_must_be_a_bool(flag, value):
    with pytest.raises(ConfigurationError, match=f"{flag} must be True or False"):
        S3Handler(FakeProtector(), "s3://b/", **{flag: value})


@pytest.mark.parametrize(
    "options",
    [
        {"follow_deletes": True, "delete_originals": True},
        {"output": None, "in_place": True, "secret": "key", "follow_deletes": True},
        {"output": None, "in_place": True, "secret": "key", "sizes": [320]},
        *({"sizes": sizes} for sizes in ([], 320, "320", [0])),
        {"strip_prefix": None},
        {"copy_metadata": "user"},
        {"output": None, "in_place": True, "secret": "key", "copy_tags": ["user"]},
        {"originals": "s3://private/"},
        {"allow_downgrade": True},
        {"on_outcome": "https://queue"},
    ],
    ids=str,
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(ConfigurationError, match=r"(?i)" + list(options)[-1].removesuffix("s")):
        S3Handler(FakeProtector(), **{"output": "s3://b/"} | options)


def generate_mutations(value):
    """The value with each part in turn removed, or replaced by something of another kind."""
    yield from (None, 7, "", "\ud800", [], [None], {})
    if isinstance(value, dict):
        for name, part in value.items():
            yield {other: rest for other, rest in value.items() if other != name}
            yield from (value | {name: new} for new in generate_mutations(part))
    elif isinstance(value, list):
        yield from ([new] for new in generate_mutations(value[0]))


def test_a_malformed_event_is_a_configuration_error(aws, handler, png, monkeypatch):
    def run(job):
        assert job._bucket.encode() and job._key.encode()
        return ObjectOutcome("skipped", job._bucket, job._key)

    event = aws.put(KEY, png)
    monkeypatch.setattr(ObjectJob, "run", run)
    monkeypatch.setattr(handler, "_resolve_key", lambda change: change)
    task = {"taskId": "t", "s3Key": "a", "s3BucketArn": "arn:aws:s3:::b"}
    batch = {"invocationSchemaVersion": "1.0", "invocationId": "i", "tasks": [task]}
    refused = 0
    for bad in map(
        generate_mutations, [batch, *(wrap_event(aws, event) for wrap_event in ROUTES.values())]
    ):
        for item in bad:
            try:
                assert "TemporaryFailure" not in str(handler(item))
            except ConfigurationError:
                refused += 1
    assert refused > 200


def test_a_logging_hook_does_not_repeat_the_handlers_refusal(aws, png, caplog):
    aws.s3.put_object(Bucket=aws.bucket, Key="cut.png", Body=png[:300])
    handler = S3Handler(FakeProtector(hooks=[LoggingHook()]), aws.output, aws.s3)
    assert handler.protect_object(aws.bucket, "cut.png").status == "refused"
    assert sum("cut.png" in line for line in caplog.messages) == 1
