"""Finding raster images that an SVG embeds as `data:` URIs."""

import base64
import codecs
import html
import itertools
import re
from contextlib import suppress
from urllib.parse import unquote
from xml.parsers import expat

from atfs_sdk.errors import BadImage, ImageTooLarge
from atfs_sdk.integrations.gate.compression import decompress_head
from atfs_sdk.photos.formats import HEAD_BYTES, may_be_image

MAX_SVG_BYTES = 32_000_000
MAX_DATA_URIS = 1000
MAX_NESTING_DEPTH = 3

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_FIRST_ELEMENT = re.compile(r"<(?![!?])(?:[\w.-]+:)?([\w.-]+)[\s/>]")
_ENTITY_WITH_MARKUP = re.compile(r"""<!ENTITY\s+\S+\s+(?:"[^"<]*|'[^'<]*)<""")
_DATA_URI = re.compile(r"""data:([^,"'<>]{0,200}),([^"'<>)]*)""", re.IGNORECASE)
_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/]")
_IGNORED_IN_URLS = dict.fromkeys(b"\t\r\n")


def may_be_svg(head: bytes) -> bool:
    """Whether `head` is markup whose root element is `svg`, or lies past the first `HEAD_BYTES`."""
    text = _decode_text(head[:HEAD_BYTES]).lstrip()
    if text[:1] not in ("<", ""):
        return False
    if root := _FIRST_ELEMENT.search(_COMMENT.sub("", text)):
        # The value of an entity can hold elements, which then precede the root.
        return root[1].lower() == "svg" or bool(_ENTITY_WITH_MARKUP.search(text))
    return len(head) >= HEAD_BYTES


def embeds_raster_image(svg: bytes) -> bool:
    """Whether any `data:` URI in `svg`, or in an SVG nested in it, holds a raster image."""
    documents, uri_counter = [(svg, 0)], itertools.count(1)
    while documents:
        document, depth = documents.pop()
        if depth > MAX_NESTING_DEPTH:
            raise BadImage(f"The SVG nests more than {MAX_NESTING_DEPTH} levels of SVGs.")
        text = unquote(_extract_text(document).translate(_IGNORED_IN_URLS), "latin-1")
        for uri in _DATA_URI.finditer(text):
            if next(uri_counter) > MAX_DATA_URIS:
                raise ImageTooLarge(f"The SVG has more than {MAX_DATA_URIS:,} data URIs.")
            payload = _decode_payload(uri[1], uri[2])
            content, codings = decompress_head(payload)
            if may_be_image(content, None, uri[1]):
                return True
            if may_be_svg(content):
                if codings:
                    raise BadImage("The SVG embeds a compressed SVG, which is not inspected.")
                documents.append((payload, depth + 1))
    return False


def _extract_text(document: bytes) -> str:
    """Return the attribute values and text, with entities expanded. Expat bounds the expansion."""
    pieces: list[str] = []
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda _, attributes: pieces.extend(
        f'"{value}"' for value in attributes.values()
    )
    parser.CharacterDataHandler = pieces.append
    with suppress(expat.ExpatError, ValueError, LookupError):
        parser.Parse(document, True)
        return "".join(pieces)
    # Browsers render malformed XML up to the error, and all of it when it is inlined in HTML.
    return "".join([*pieces, '"', html.unescape(_decode_text(document))])


def _decode_payload(media_type: str, payload: str) -> bytes:
    if not media_type.lower().rstrip().endswith("base64"):
        return payload.encode("latin-1", "replace")
    digits = _NOT_BASE64.sub("", payload)
    return base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")


def _decode_text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    encoding = {b"<\0": "utf-16-le", b"\0<": "utf-16-be"}.get(data[:2], "utf-8-sig")
    return data.decode(encoding, "replace")
