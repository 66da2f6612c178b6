"""`S3Handler`'s keywords as options."""

import click

from atfs_sdk.cli.options import Command, secret
from atfs_sdk.options import parse_list, parse_sizes

strip_prefix = click.option(
    "--strip-prefix",
    default="",
    help="Taken off the start of each key before it is put under the output.",
)
_sizes = click.option(
    "--sizes",
    multiple=True,
    callback=lambda _context, _option, texts: parse_sizes(",".join(texts)) if texts else None,
    help="Write these in place of the full size, such as 320,1080,200x200:crop:webp.",
)
_copy_lists = [
    click.option(
        f"--copy-{name}",
        multiple=True,
        metavar="NAMES",
        callback=lambda _context, _option, texts: parse_list(",".join(texts)) if texts else (),
        help=f"The names of the upload's {name} to copy to its outputs. Default: none.",
    )
    for name in ("metadata", "tags")
]
_originals = click.option(
    "--originals",
    metavar="s3://BUCKET/PREFIX/",
    help="Where --in-place keeps the originals of skipped photos. Default: the same bucket.",
)
_FLAGS = {
    "--in-place": "Replace each upload. Needs --secret.",
    "--copy-other-files": "Copy files that are not photos to the output.",
    "--delete-originals": "Delete each upload once its last output is written.",
    "--follow-deletes": "Take outputs down when their upload is deleted, or replaced by no photo.",
    "--purge-versions": "Also remove the original's version from a versioned bucket.",
}


def add_policy_options(command: Command) -> Command:
    flags = [click.option(flag, is_flag=True, help=text) for flag, text in _FLAGS.items()]
    for option in reversed([secret, _sizes, strip_prefix, *_copy_lists, _originals, *flags]):
        command = option(command)
    return command
