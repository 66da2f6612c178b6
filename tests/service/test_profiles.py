"""The operator's profiles, and `RemoteProtector`'s selection of one."""

import asyncio
import io
import pickle

import pytest
import requests

from atfs_sdk import ConfigurationError, ImageTooLarge, RemoteProtector, Upload
from atfs_sdk.integrations.gate import Gate
from atfs_sdk.integrations.service import create_app
from atfs_sdk.integrations.service.profiles import read_profiles
from atfs_sdk.testing import FakeProtector
from tests.service.servers import get_error, get_report, post_photo, run_service
from tests.support import decode_image, is_flipped_once

PROFILES = {
    "avatar": {"preset": "strong", "max_side": 32, "epsilon": 8 / 255},
    "small-files": {"max_bytes": 1000},
}


@pytest.fixture(scope="module")
def url():
    with run_service(profiles=PROFILES, secret="shared") as url:
        yield url


def test_a_request_selects_a_profile(url, png):
    in_form = requests.post(f"{url}/v1/protect", {"profile": "avatar"}, files={"file": png})
    for response in (post_photo(url, png, profile="avatar"), in_form):
        assert (
            decode_image(response.content).size == (32, 24) and get_report(response)["levels"] == 8
        )
    assert is_flipped_once(png, post_photo(url, png).content)
    assert get_error(post_photo(url, png, profile="small-files")) == (413, "ImageTooLarge")
    assert requests.get(f"{url}/v1/setup").json()["profiles"] == list(PROFILES)


def test_an_unknown_profile_or_a_larger_max_side_is_refused(url, png):
    for parameters in (
        {"profile": "avatr"},
        {"profile": ""},
        {"profile": "avatar", "max_side": 33},
    ):
        assert get_error(post_photo(url, png, **parameters)) == (400, "ConfigurationError")


def test_the_defaults_output_does_not_pass_a_stronger_profile(url, png):
    output = post_photo(url, png, sizes=32, levels=8).content
    assert get_report(post_photo(url, output, profile="avatar")) is not None


def test_a_remote_protector_selects_a_profile_for_one_call_or_for_all(url, png):
    remote = RemoteProtector(url)
    assert remote.protect_file(png, profile="avatar").report.levels == 8
    assert remote.protect(decode_image(png), profile="avatar").size == (32, 24)
    assert remote.protect_sizes(png, [16], profile="avatar")[0].report.levels == 8
    assert is_flipped_once(png, remote.protect(png))
    avatar = pickle.loads(pickle.dumps(RemoteProtector(url, profile="avatar")))
    assert avatar.warm_up() == FakeProtector(**PROFILES["avatar"]).warm_up()
    assert Gate(avatar).process_upload(io.BytesIO(png), Upload()).report.levels == 8
    with pytest.raises(ImageTooLarge):
        remote.protect(png, profile="small-files")
    with pytest.raises(ConfigurationError, match="avatar"):
        remote.protect(png, profile="avatr")


def test_replace_gives_what_a_local_protector_gives(url, png):
    keywords = {"epsilon": 4 / 255, "max_side": 48, "output_format": "jpg", "quality": 95}
    remote, local = RemoteProtector(url), FakeProtector(**keywords)
    changed = remote.replace(**keywords, timeout=60)
    assert changed.protect(png) == local.protect(png) and changed.warm_up() == local.warm_up()
    assert (remote.levels, changed.replace(epsilon=None).levels, changed.levels) == (6, 6, 4)


@pytest.mark.parametrize(
    "keywords",
    [{"preset": "strong"}, {"epsilon": 3}, {"quality": 0}, {"profile": 1}, {"timeout": 0}],
)
def test_replace_refuses_an_invalid_keyword(keywords):
    with pytest.raises(ConfigurationError):
        RemoteProtector("http://127.0.0.1:9").replace(**keywords)


def test_async_calls_run_concurrently(url, png):
    remote = RemoteProtector(url)

    async def protect_all():
        return await asyncio.gather(
            remote.protect_async(png),
            remote.protect_file_async(png, profile="avatar"),
            remote.protect_sizes_async(png, [8, 16], profile="avatar"),
        )

    data, result, sizes = asyncio.run(protect_all())
    assert is_flipped_once(png, data) and {r.report.levels for r in (result, *sizes)} == {8}


def test_a_profile_file_takes_typed_values_and_option_text(tmp_path):
    path = tmp_path / "profiles.toml"
    path.write_text('\ufeff[a]\nepsilon = "8/255"\nmax-side = 9\nextractors = ["sd", "sdxl@0.5"]\n')
    assert read_profiles(path) == {
        "a": {"epsilon": 8 / 255, "max_side": 9, "extractors": [("sd", 1), ("sdxl", 0.5)]}
    }


@pytest.mark.parametrize(
    "text",
    [
        "[a",
        "preset = 'fast'",
        "[a]\nepsilom = 3",
        "[a]\nepsilon = 'x'",
        '["a b"]',
        "[a]\nhooks = []",
    ],
)
def test_an_invalid_profile_stops_the_start(tmp_path, text):
    (tmp_path / "profiles.toml").write_text(text)
    with pytest.raises(ConfigurationError, match="rofile"):
        create_app(FakeProtector(), profiles=read_profiles(tmp_path / "profiles.toml"))


def test_the_inspect_route_reads_the_record_and_checks_the_seal(url, png):
    def inspect(data):
        return requests.post(f"{url}/v1/inspect", data).json()

    response = post_photo(url, png, profile="avatar")
    inspection = inspect(response.content)
    assert (inspection["sealed"], inspection["levels"]) == (True, 8)
    assert inspection["fingerprint"] == get_report(response)["fingerprint"]
    assert requests.post(f"{url}/v1/inspect", files={"a": response.content}).json() == inspection
    assert inspect(post_photo(url, png, seal=False).content)["seal"] == "absent"
    other = Gate(FakeProtector(), secret="other").protect_sizes(png, [None])[0]
    assert inspect(other.data)["seal"] == "invalid" and inspect(png) is None
    assert get_error(requests.post(f"{url}/v1/inspect?a=1", png)) == (400, "ConfigurationError")
