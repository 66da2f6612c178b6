"""Reads and writes the allowed XMP properties: the owner's terms, and panorama geometry.

Values are parsed to plain text and serialized again, so no other part of a packet is copied.
"""

from __future__ import annotations

import hashlib
import html
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# By prefixed name, a list of items. Each has its text under "", and its language or its fields.
Properties = dict[str, list[dict[str, str]]]

MAX_TEXT_LENGTH = 2000
_MAX_ITEMS = 16
_MAX_PACKET_BYTES, _MAX_NODES = 8_000_000, 200_000
_MAX_SEGMENT_BYTES = 60_000  # The main packet must fit one segment of a JPEG.
_MAX_TERMS_BYTES = 1_000_000
EXTENSION_SIGNATURE = b"http://ns.adobe.com/xmp/extension/\0"

_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "dcterms": "http://purl.org/dc/terms/",
    "plus": "http://ns.useplus.org/ldf/xmp/1.0/",
    "xmpRights": "http://ns.adobe.com/xap/1.0/rights/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "cc": "http://creativecommons.org/ns#",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
}
_PREFIXES = {f"{{{uri}": prefix for prefix, uri in _NAMESPACES.items()}
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"

PANORAMA_PIXELS = [
    f"GPano:{name}Pixels"
    for name in [
        *("FullPanoWidth", "CroppedAreaImageWidth", "CroppedAreaLeft"),
        *("FullPanoHeight", "CroppedAreaImageHeight", "CroppedAreaTop"),
    ]
]
_SIMPLE_PROPERTIES = {
    *("plus:DataMining", "plus:LicenseID", "Iptc4xmpExt:DigitalSourceType", "dcterms:license"),
    *("xmpRights:WebStatement", "xmpRights:Marked", "xmpRights:Certificate"),
    *("photoshop:Credit", "photoshop:Source"),
    *("cc:license", "cc:attributionName", "cc:attributionURL", "cc:morePermissions"),
    *("GPano:ProjectionType", "GPano:UsePanoramaViewer", *PANORAMA_PIXELS),
    *(f"GPano:Pose{angle}Degrees" for angle in ("Heading", "Pitch", "Roll")),
    *(f"GPano:InitialView{angle}Degrees" for angle in ("Heading", "Pitch", "Roll")),
    *("GPano:InitialHorizontalFOVDegrees", "GPano:InitialCameraDolly"),
}
_LIST_PROPERTIES = {
    **dict.fromkeys(["dc:rights", "xmpRights:UsageTerms", "plus:OtherConstraints"], "Alt"),
    **dict.fromkeys(["dc:creator", "plus:Licensor", "plus:CopyrightOwner"], "Seq"),
    "plus:ImageCreator": "Seq",
    "xmpRights:Owner": "Bag",
    **dict.fromkeys(["Iptc4xmpExt:EmbdEncRightsExpr", "Iptc4xmpExt:LinkedEncRightsExpr"], "Bag"),
}
# The values of plus:DataMining that refer to terms, each with the property that holds them.
_TERMS_BY_FLAG = {
    "DMI-PROHIBITED-SEECONSTRAINT": "plus:OtherConstraints",
    "DMI-PROHIBITED-SEEEMBEDDEDRIGHTSEXPR": "Iptc4xmpExt:EmbdEncRightsExpr",
    "DMI-PROHIBITED-SEELINKEDRIGHTSEXPR": "Iptc4xmpExt:LinkedEncRightsExpr",
}
# Of a rights expression, or of a licensor, owner or creator, whose address and phone are dropped.
_FIELDS = {
    *("Iptc4xmpExt:EncRightsExpr", "Iptc4xmpExt:LinkedRightsExpr"),
    *("Iptc4xmpExt:RightsExprEncType", "Iptc4xmpExt:RightsExprLangId"),
    "plus:LicensorURL",
    *(
        f"plus:{role}{field}"
        for role in ("Licensor", "CopyrightOwner", "ImageCreator")
        for field in ("Name", "ID")
    ),
}
_LOCATION_NAME = re.compile(r"GPS|Location|(?:City|State|Country)$", re.IGNORECASE)
_NO_AI_TRAINING = "http://ns.useplus.org/ldf/vocab/DMI-PROHIBITED-AIMLTRAINING"
_FORBIDDING_FLAGS = (
    "DMI-PROHIBITED",
    "DMI-PROHIBITED-AIMLTRAINING",
    "DMI-PROHIBITED-EXCEPTSEARCHENGINEINDEXING",
)


def parse_packet(packet: bytes) -> tuple[Properties, list[str]]:
    """Return the allowed properties of `packet`, and the names of all others."""
    from defusedxml import ElementTree

    packet = _remove_ancestors(packet)
    if len(packet) > _MAX_PACKET_BYTES or packet.count(b"<") + packet.count(b"=") > _MAX_NODES:
        raise ValueError("the XMP packet is too long")
    root = ElementTree.fromstring(packet.strip(b"\0 \t\r\n"), forbid_dtd=True)
    allowed: Properties = {}
    other_names = []
    rdf = next((element for element in root.iter() if element.tag.endswith("}RDF")), ())
    for description in rdf:
        for name, value in _iter_members(description):
            if name in _SIMPLE_PROPERTIES or name in _LIST_PROPERTIES:
                if items := _read_items(name, value)[
                    : _MAX_ITEMS if name in _LIST_PROPERTIES else 1
                ]:
                    allowed.setdefault(name, items)
            elif not name.startswith("rdf:") and name not in ("about", "xmpNote:HasExtendedXMP"):
                other_names.append(name)
    return allowed, other_names


def is_location_property(name: str) -> bool:
    return bool(_LOCATION_NAME.search(name.rpartition("}")[2]))


def get_text(properties: Properties, name: str) -> str:
    items = properties.get(name, [])
    items = items[:1] if _LIST_PROPERTIES.get(name) == "Alt" else items
    return "; ".join(item[""] for item in items if "" in item)


def make_text_items(text: str) -> list[dict[str, str]]:
    return [{"": text}]


def forbids_training(properties: Properties) -> bool:
    flag = _get_mining_flag(properties)
    return flag in _FORBIDDING_FLAGS or flag.startswith("DMI-PROHIBITED-SEE")


def add_training_prohibition(properties: Properties) -> Properties:
    """Return `properties` with AI training prohibited. A stricter existing flag is kept."""
    if forbids_training(properties):
        return properties
    return properties | {"plus:DataMining": make_text_items(_NO_AI_TRAINING)}


def drop_oversized(properties: Properties) -> Properties:
    """Drop the longest properties until the rest fit one JPEG segment.

    The terms that plus:DataMining refers to do not count, and have a larger limit of their own.
    """
    sizes = {name: len(serialize_packet({name: items})) for name, items in properties.items()}
    terms_name = _TERMS_BY_FLAG.get(_get_mining_flag(properties))
    names = sorted((name for name in properties if name != terms_name), key=sizes.__getitem__)
    while len(serialize_packet({name: properties[name] for name in names})) > _MAX_SEGMENT_BYTES:
        names.pop()
    if terms_name in sizes and sizes[terms_name] <= _MAX_TERMS_BYTES:
        names.append(terms_name)
    return {name: items for name, items in properties.items() if name in names}


def serialize_for_jpeg(properties: Properties) -> tuple[bytes, bytes]:
    """Return the main packet, and the APP1 segments of extended XMP if its terms do not fit."""
    packet, terms_name = (
        serialize_packet(properties),
        _TERMS_BY_FLAG.get(_get_mining_flag(properties)),
    )
    if len(packet) <= _MAX_SEGMENT_BYTES or terms_name not in properties:
        return packet, b""
    extension = _serialize({terms_name: properties[terms_name]})
    guid = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()
    segments = []
    for offset in range(0, len(extension), _MAX_SEGMENT_BYTES):
        body = EXTENSION_SIGNATURE + guid.encode() + len(extension).to_bytes(4) + offset.to_bytes(4)
        body += extension[offset : offset + _MAX_SEGMENT_BYTES]
        segments.append(b"\xff\xe1" + (len(body) + 2).to_bytes(2) + body)
    main = {name: items for name, items in properties.items() if name != terms_name}
    return serialize_packet(main | {"xmpNote:HasExtendedXMP": make_text_items(guid)}), b"".join(
        segments
    )


def serialize_packet(properties: Properties) -> bytes:
    header = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'.encode()
    return header + _serialize(properties) + b'<?xpacket end="w"?>'


def _serialize(properties: Properties) -> bytes:
    prefixes = sorted({name.partition(":")[0] for name in properties})
    namespaces = "".join(f' xmlns:{prefix}="{_NAMESPACES[prefix]}"' for prefix in prefixes)
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}">'
        f'<rdf:Description rdf:about=""{namespaces}>'
        f"{''.join(_write_property(name, items) for name, items in properties.items())}"
        "</rdf:Description></rdf:RDF></x:xmpmeta>"
    ).encode(errors="replace")


def _remove_ancestors(packet: bytes) -> bytes:
    """Empty Photoshop's list of source documents, which can grow to many megabytes."""
    head, start_tag, rest = packet.partition(b"<photoshop:DocumentAncestors>")
    _, end_tag, tail = rest.partition(b"</photoshop:DocumentAncestors>")
    return head + start_tag + end_tag + tail if end_tag else packet


def _iter_members(element: Element) -> Iterator[tuple[str, Element | str]]:
    """Yield the properties of `element`, which XMP may write as attributes or as children."""
    members: list[tuple[str, Element | str]] = [*element.items()]
    for name, value in members + [(child.tag, child) for child in element]:
        namespace, _, local = name.partition("}")
        yield f"{_PREFIXES[namespace]}:{local}" if namespace in _PREFIXES else name, value


def _get_mining_flag(properties: Properties) -> str:
    return get_text(properties, "plus:DataMining").strip().rpartition("/")[2]


def _read_items(name: str, value: Element | str) -> list[dict[str, str]]:
    # Terms are kept whole or not at all, since a truncated text could mean something else.
    max_length = None if name in _TERMS_BY_FLAG.values() else MAX_TEXT_LENGTH
    if isinstance(value, str):
        return make_text_items(value[:max_length]) if value else []
    items = []
    for entry in value.findall("*/{*}li")[:_MAX_ITEMS] or [value]:
        item = {
            field: _read_text(member)[:max_length]
            for holder in (entry, *entry.findall("{*}Description")[:1])
            for field, member in _iter_members(holder)
            if field in _FIELDS and field.partition(":")[0] == name.partition(":")[0]
        }
        if not item and (text := _read_text(entry)[:max_length]):
            item = {"": text}
            if language := entry.get(_LANGUAGE):
                item["xml:lang"] = language[:35]
        if item:
            items.append(item)
    return items


def _read_text(value: Element | str) -> str:
    if not isinstance(value, str):
        value = value.get(f"{{{_NAMESPACES['rdf']}}}resource") or value.text or ""
    return value.strip()


def _write_property(name: str, items: list[dict[str, str]]) -> str:
    if name not in _LIST_PROPERTIES:
        return _write_node(name, items[0])
    entries = "".join(_write_node("rdf:li", item) for item in items)
    return (
        f"<{name}><rdf:{_LIST_PROPERTIES[name]}>{entries}</rdf:{_LIST_PROPERTIES[name]}></{name}>"
    )


def _write_node(tag: str, item: dict[str, str]) -> str:
    if "" not in item:
        fields = "".join(_write_node(name, {"": text}) for name, text in item.items())
        return f'<{tag} rdf:parseType="Resource">{fields}</{tag}>'
    language = f' xml:lang="{_escape(item["xml:lang"])}"' if "xml:lang" in item else ""
    return f"<{tag}{language}>{_escape(item[''])}</{tag}>"


def _escape(text: str) -> str:
    return html.escape(re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", text))
