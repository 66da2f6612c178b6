"""The owner's flags and license, and a panorama's tags, are kept. The location is dropped."""

from xml.etree import ElementTree

import pytest
from PIL import PngImagePlugin

from atfs_sdk import ConfigurationError, Size
from tests.photos.builders import insert_jpeg_segment, load_image
from tests.photos.grain import GrainProtector
from tests.support import decode_image, encode_image, make_portrait

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF"]
VOCABULARY = "http://ns.useplus.org/ldf/vocab/"
NO_TRAINING = f"{VOCABULARY}DMI-PROHIBITED-AIMLTRAINING"


def make_packet(attributes="", children=""):
    """Prefixes are the writer's choice, so these are not the usual ones."""
    return f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><r:Description r:about=""
xmlns:p="http://ns.useplus.org/ldf/xmp/1.0/" xmlns:rights="http://ns.adobe.com/xap/1.0/rights/"
xmlns:ext="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" xmlns:e="http://ns.adobe.com/exif/1.0/"
xmlns:cc="http://creativecommons.org/ns#" xmlns:g="http://ns.google.com/photos/1.0/panorama/"
{attributes}>{children}</r:Description></r:RDF></x:xmpmeta>""".encode()


OWNERS = make_packet(
    f'p:DataMining="{NO_TRAINING}" e:GPSLatitude="SECRET" ext:DigitalSourceType="urn:camera"',
    """<rights:WebStatement>https://example.org/?a=1&amp;b=&lt;</rights:WebStatement>
<cc:license r:resource="https://example.org/by"/>
<rights:UsageTerms><r:Alt>
<r:li xml:lang="x-default">Ask</r:li><r:li xml:lang="sv">Fråga</r:li></r:Alt>
</rights:UsageTerms>
<p:Licensor><r:Seq><r:li r:parseType="Resource"><p:LicensorURL>https://example.org/buy</p:LicensorURL>
<p:LicensorCity>SECRET</p:LicensorCity></r:li><r:li><r:Description p:LicensorName="Zoë"/></r:li>
</r:Seq></p:Licensor>
<ext:LocationShown><r:Bag><r:li r:parseType="Resource"><ext:City>SECRET</ext:City>
<rights:Certificate>SECRET</rights:Certificate></r:li></r:Bag></ext:LocationShown>""",
)


def make_tagged_file(format, xmp, image=None):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode(), zip=True)
    data = encode_image(
        image or make_portrait(), format, xmp=xmp, pnginfo=text, tiffinfo={700: xmp}
    )
    if format == "GIF":
        ramp = bytes([1, *range(255, -1, -1), 0])
        return data[:-1] + b"!\xff\x0bXMP DataXMP" + xmp + ramp + b";"
    return data


def read_property_texts(data):
    """Each property's text, by its own name."""
    properties = ElementTree.fromstring(decode_image(data).info["xmp"]).find(".//{*}Description")
    return {element.tag.partition("}")[2]: "|".join(element.itertext()) for element in properties}


@pytest.mark.parametrize(
    ("source", "output"), [*((f, None) for f in [*FORMATS, "GIF"]), *(("JPEG", f) for f in FORMATS)]
)
def test_the_owners_terms_are_kept_and_locations_are_dropped(source, output):
    data = make_tagged_file(source, OWNERS)
    result = GrainProtector(output_format=output).protect_file(data)
    assert "location" in result.report.notes[0]
    files = [result.data, GrainProtector().clean_file(data).data]
    if source != "GIF":  # Pillow does not read its XMP.
        files.append(encode_image(GrainProtector().protect(load_image(data)), output or source))
    for file in files:
        assert read_property_texts(file) == {
            "DataMining": NO_TRAINING,
            "DigitalSourceType": "urn:camera",
            "WebStatement": "https://example.org/?a=1&b=<",
            "license": "https://example.org/by",
            "UsageTerms": "Ask|Fråga",
            "Licensor": "https://example.org/buy|Zoë",
        }
        assert (
            b"SECRET" not in decode_image(file).info["xmp"]
            and b'lang="sv"' in decode_image(file).info["xmp"]
        )


def test_iptcs_credit_line_stays(jpeg):
    iptc = (
        b"Photoshop 3.0\08BIM\x04\x04\0\0\0\0\0\x14\x1c\x02\x6e\0\x04Wire\x1c\x02\x5a\0\x06SECRET"
    )
    result = GrainProtector().protect_file(insert_jpeg_segment(jpeg, 0xED, iptc))
    assert (
        read_property_texts(result.data) == {"Credit": "Wire"}
        and "location" in result.report.notes[0]
    )


@pytest.mark.parametrize("format", [*FORMATS, "GIF", "BMP"])
def test_the_flag_is_written_on_every_output_only_if_requested(format):
    data, marking = (
        encode_image(make_portrait().convert("L"), format),
        GrainProtector(mark_no_ai_training=True),
    )
    plain, marked = GrainProtector().protect(data), marking.protect(data)
    assert (
        b"DataMining" not in plain
        and not marking.is_satisfied_by(plain)
        and marking.is_satisfied_by(marked)
    )
    others = marking.clean_file(data).data, encode_image(marking.protect(load_image(data)), "PNG")
    assert all(
        read_property_texts(file) == {"DataMining": NO_TRAINING} for file in (marked, *others)
    )


@pytest.mark.parametrize(
    ("owner_flag", "written"),
    [("DMI-ALLOWED", "DMI-PROHIBITED-AIMLTRAINING"), ("DMI-PROHIBITED", "DMI-PROHIBITED")],
)
def test_the_flag_never_weakens_the_owners(owner_flag, written):
    data = make_tagged_file("JPEG", make_packet(f'p:DataMining="{VOCABULARY}{owner_flag}"'))
    output = GrainProtector(mark_no_ai_training=True).protect(data)
    assert read_property_texts(output) == {"DataMining": VOCABULARY + written}


TERMS = {
    "SEECONSTRAINT": "<p:OtherConstraints><r:Alt><r:li>{}</r:li></r:Alt></p:OtherConstraints>",
    "SEEEMBEDDEDRIGHTSEXPR": """<ext:EmbdEncRightsExpr><r:Bag><r:li r:parseType="Resource">
<ext:EncRightsExpr>{}</ext:EncRightsExpr><ext:City>SECRET</ext:City></r:li></r:Bag>
</ext:EmbdEncRightsExpr>""",
    "SEELINKEDRIGHTSEXPR": """<ext:LinkedEncRightsExpr><r:Bag><r:li ext:LinkedRightsExpr="{}"/>
</r:Bag></ext:LinkedEncRightsExpr>""",
}


def make_jpeg_with_extended_xmp(attributes, children):
    extension, guid = make_packet(children=children), "0123456789ABCDEF" * 2
    note = f'xmlns:n="http://ns.adobe.com/xmp/note/" n:HasExtendedXMP="{guid}"'
    data = make_tagged_file("JPEG", make_packet(f"{attributes} {note}"))
    for offset in range(0, len(extension), 50_000):  # This stores them in reverse order.
        header = f"http://ns.adobe.com/xmp/extension/\0{guid}".encode()
        header += len(extension).to_bytes(4) + offset.to_bytes(4)
        data = insert_jpeg_segment(data, 0xE1, header + extension[offset : offset + 50_000])
    return data


@pytest.mark.parametrize("flag", TERMS)
@pytest.mark.parametrize(("length", "is_extended"), [(3000, False), (30, True), (130_000, True)])
def test_a_prohibition_stays_with_the_terms_that_it_refers_to(flag, length, is_extended):
    value, text = f"{VOCABULARY}DMI-PROHIBITED-{flag}", "".join(map(str, range(length)))[:length]
    properties = f'p:DataMining="{value}"', TERMS[flag].format(text)
    data = (
        make_jpeg_with_extended_xmp(*properties)
        if is_extended
        else make_tagged_file("JPEG", make_packet(*properties))
    )
    protector = GrainProtector(mark_no_ai_training=True)
    output = protector.protect(data)
    assert protector.is_satisfied_by(output) and b"SECRET" not in output
    assert (b"HasExtendedXMP" in output) == (length > 65_000)
    for source in (output, load_image(data), protector.protect(load_image(data))):
        png = protector.replace(output_format="PNG").protect_file(source).data
        assert sorted(read_property_texts(png).values()) == [text, value]


def test_a_format_without_metadata_refuses_mark_no_ai_training_and_reports_the_owners():
    with pytest.raises(ConfigurationError, match="BMP"):
        GrainProtector(mark_no_ai_training=True, output_format="BMP")
    with pytest.raises(ConfigurationError, match="True or False"):
        GrainProtector(mark_no_ai_training="false")
    result = GrainProtector(output_format="BMP").protect_file(make_tagged_file("JPEG", OWNERS))
    assert "flags were dropped" in result.report.notes[-1]


def test_terms_too_long_for_a_jpeg_do_not_affect_other_properties():
    terms = f"<r:li>{'&lt;' * 2000}</r:li>" * 16
    long = make_packet(
        f'p:DataMining="{NO_TRAINING}"', f"<rights:Owner><r:Bag>{terms}</r:Bag></rights:Owner>"
    )
    result = GrainProtector(output_format="JPEG").protect_file(make_tagged_file("PNG", long))
    assert (
        read_property_texts(result.data) == {"DataMining": NO_TRAINING}
        and "too large" in result.report.notes[0]
    )


def test_a_panorama_keeps_its_projection_after_a_resize():
    names = ["FullPanoWidth", "FullPanoHeight", "CroppedAreaImageWidth", "CroppedAreaImageHeight"]
    names = [f"{name}Pixels" for name in [*names, "CroppedAreaLeft", "CroppedAreaTop"]]
    pixels = zip(names, [400, 200, 200, 100, 40, 60], strict=True)
    tags = " ".join(f'g:{name}="{value}"' for name, value in pixels)
    data = make_tagged_file(
        "JPEG", make_packet(f'g:ProjectionType="equirectangular" {tags}'), make_portrait(200, 100)
    )
    results = GrainProtector().protect_sizes(data, [200, 100, Size(50, 50, crop=True)])
    assert [
        [int(read_property_texts(result.data)[name]) for name in names] for result in results
    ] == [
        [400, 200, 200, 100, 40, 60],
        [200, 100, 100, 50, 20, 30],
        [200, 100, 50, 50, 45, 30],
    ]
    assert read_property_texts(results[0].data)["ProjectionType"] == "equirectangular"


def test_a_gray_gif_keeps_its_author():
    creator = '<creator xmlns="http://purl.org/dc/elements/1.1/">Ann</creator>'
    data = make_tagged_file("GIF", make_packet(children=creator), make_portrait().convert("L"))
    assert decode_image(GrainProtector().protect(data)).info["Author"] == "Ann"


def test_a_flag_survives_photoshops_oversized_ancestor_list():
    items = "<r:li>xmp.did:0123456789</r:li>" * 300_000
    namespace = 'xmlns:photoshop="http://ns.adobe.com/photoshop/1.0/"'
    ancestors = f"<photoshop:DocumentAncestors><r:Bag>{items}</r:Bag></photoshop:DocumentAncestors>"
    data = make_tagged_file(
        "PNG", make_packet(f'{namespace} p:DataMining="{NO_TRAINING}"', ancestors)
    )
    assert read_property_texts(GrainProtector().protect(data)) == {"DataMining": NO_TRAINING}
