"""S3: a handler for every kind of event, a Lambda entry point, and an SQS worker."""

from atfs_sdk.extras import needs_extra

with needs_extra("s3"):
    from atfs_sdk.integrations.s3.dry_run import DryRun
    from atfs_sdk.integrations.s3.environment import lambda_handler
    from atfs_sdk.integrations.s3.handler import S3Handler
    from atfs_sdk.integrations.s3.outcome import ObjectOutcome, OutputDetails, SendToQueue
    from atfs_sdk.integrations.s3.worker import Worker

__all__ = [
    "DryRun",
    "ObjectOutcome",
    "OutputDetails",
    "S3Handler",
    "SendToQueue",
    "Worker",
    "lambda_handler",
]
