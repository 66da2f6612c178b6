"""A handler configured by `ATFS_*` variables, for Lambda."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any, get_type_hints

import boto3

from atfs_sdk.errors import ConfigurationError
from atfs_sdk.integrations.s3.handler import S3Handler
from atfs_sdk.integrations.s3.outcome import SendToQueue
from atfs_sdk.options import Parser, get_parser
from atfs_sdk.protector import Protector

_UNRELATED_VARIABLES = ("ATFS_CACHE", "ATFS_TOKEN")


def _get_parsers(cls: Any) -> dict[str, Parser]:
    """Return a parser for each keyword of `cls` that text can express."""
    annotations = get_type_hints(cls.__init__).items()
    return {name: parser for name, hint in annotations if (parser := get_parser(name, hint))}


def create_handler(environment: Mapping[str, str]) -> S3Handler:
    """Each variable is `ATFS_` and a keyword of `Protector` or `S3Handler` in capitals."""
    variables = {
        name.removeprefix("ATFS_").lower(): text.strip()
        for name, text in environment.items()
        if name.startswith("ATFS_") and name not in _UNRELATED_VARIABLES and text.strip()
    }
    protector_parsers, values = _get_parsers(Protector), {}
    parsers = protector_parsers | _get_parsers(S3Handler)
    parsers["outcome_queue"] = lambda url: SendToQueue(url, boto3.client("sqs"))
    for name, text in variables.items():
        if name not in parsers:
            raise ConfigurationError(f"ATFS_{name.upper()} is not a setting.")
        try:
            values[name] = parsers[name](text)
        except Exception as error:
            raise ConfigurationError(f"ATFS_{name.upper()}={text!r} is invalid: {error}") from error
    keywords = {name: values.pop(name) for name in values.keys() & protector_parsers.keys()}
    if keywords and "protector" in values:
        raise ConfigurationError(f"ATFS_PROTECTOR is given, so set {sorted(keywords)} on that.")
    protector = values.pop("protector") if "protector" in values else Protector(**keywords)
    on_outcome = values.pop("outcome_queue", None)
    return S3Handler(protector, on_outcome=on_outcome, **values)


@cache
def _get_handler() -> S3Handler:
    return create_handler(os.environ)


def lambda_handler(event: Any, context: Any = None) -> dict[str, Any]:
    """Nothing loads before the first call, because Lambda limits initialization to 10 s."""
    return _get_handler()(event, context)
