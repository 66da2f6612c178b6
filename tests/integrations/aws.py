"""A fresh bucket on moto's server, and events in the shapes that AWS documents."""

import itertools
import json
import uuid
from urllib.parse import quote_plus

import boto3

from atfs_sdk.integrations.s3 import S3Handler
from tests.integrations.strict_s3 import enforce_s3_rules


class Aws:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.s3, self.sqs = (boto3.client(name, endpoint_url=endpoint) for name in ("s3", "sqs"))
        enforce_s3_rules(self.s3)
        self.bucket = f"b{uuid.uuid4().hex}"
        self.output = f"s3://{self.bucket}/out/"
        self.s3.create_bucket(Bucket=self.bucket)

    def put(self, key, data, **options):
        """Upload, and return the event that S3 would send."""
        self.s3.put_object(Bucket=self.bucket, Key=key, Body=data, **options)
        return self.event(key)

    def event(self, key, name="ObjectCreated:Put", version="stale", sequencer="0A1B"):
        details = {"key": quote_plus(key, safe="/"), "versionId": version, "sequencer": sequencer}
        record = {"eventVersion": "2.6", "eventSource": "aws:s3", "eventName": name}
        return {"Records": [record | {"s3": {"bucket": {"name": self.bucket}, "object": details}}]}

    def delete(self, key, sequencer="0A1C", **version):
        """Delete the key or one `VersionId` of it, and return the event that S3 would send."""
        response = self.s3.delete_object(Bucket=self.bucket, Key=key, **version)
        name = "DeleteMarkerCreated" if response.get("DeleteMarker") and not version else "Delete"
        return self.event(key, f"ObjectRemoved:{name}", response.get("VersionId"), sequencer)

    def list_public_keys(self):
        """The outputs' keys, without the records of removals."""
        return [key for key in self.keys("out/") if not key.startswith("out/.atfs/")]

    def handler(self, protector, client=None, **options):
        output = None if options.get("in_place") else self.output
        return S3Handler(protector, output, client or self.s3, secret="key", **options)

    def bind_handler(self, protector, **default_options):
        """A function from an event and a handler's options to the one outcome."""

        def handle(event, **options):
            (outcome,) = self.handler(protector, **default_options | options)(event)["outcomes"]
            return outcome

        return handle

    def get(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    def head(self, key):
        return self.s3.head_object(Bucket=self.bucket, Key=key)

    def keys(self, prefix=""):
        """The keys under `prefix`, without the fingerprint history."""
        listing = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=prefix)
        keys = [item["Key"] for item in listing.get("Contents", [])]
        return [key for key in keys if ".atfs/fingerprints-1/" not in key]

    def take_snapshot(self):
        """Each object's URL, with a value that every write changes in a versioned bucket."""
        listing = self.s3.list_object_versions(Bucket=self.bucket).get("Versions", [])
        current = (item for item in listing if item["IsLatest"])
        return {f"s3://{self.bucket}/{item['Key']}": item["VersionId"] for item in current}

    def create_bucket(self, **options):
        name = f"b{uuid.uuid4().hex}"
        self.s3.create_bucket(Bucket=name, **options)
        return name

    def enable_versioning(self):
        self.s3.put_bucket_versioning(
            Bucket=self.bucket, VersioningConfiguration={"Status": "Enabled"}
        )

    def list_versions(self, prefix):
        return self.s3.list_object_versions(Bucket=self.bucket, Prefix=prefix).get("Versions", [])

    def create_queue(self):
        return self.sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]

    def create_notified_queue(self, prefix, events=("s3:ObjectCreated:*",)):
        """A queue that gets the server's own notifications of uploads under `prefix`."""
        url = self.create_queue()
        arn = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])[
            "Attributes"
        ]["QueueArn"]
        rule = {"QueueArn": arn, "Events": list(events)}
        rule["Filter"] = {"Key": {"FilterRules": [{"Name": "prefix", "Value": prefix}]}}
        self.s3.put_bucket_notification_configuration(
            Bucket=self.bucket, NotificationConfiguration={"QueueConfigurations": [rule]}
        )
        return url

    def count_messages(self, url):
        counts = self.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        return sum(
            int(counts[f"ApproximateNumberOfMessages{suffix}"]) for suffix in ("", "NotVisible")
        )

    def receive_bodies(self, url):
        messages = self.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get(
            "Messages", []
        )
        return [json.loads(message["Body"]) for message in messages]


class InterceptingClient:
    """A client that runs `action` just before its call number `call_index`."""

    def __init__(self, client, call_index, action):
        self._client, self._call_index, self._action, self._calls = (
            client,
            call_index,
            action,
            itertools.count(),
        )

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            if next(self._calls) == self._call_index:
                self._action()
            return getattr(self._client, name)(*arguments, **keywords)

        return call


def wrap_in_sqs(*events, queue="uploads"):
    arn = f"arn:aws:sqs:us-east-1:123456789012:{queue}"
    return {
        "Records": [
            {
                "eventSource": "aws:sqs",
                "eventSourceARN": arn,
                "messageId": f"m{index}",
                "body": json.dumps(event),
            }
            for index, event in enumerate(events)
        ]
    }
