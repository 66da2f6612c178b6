"""Creating one photo's outputs, and storing its original."""

from dataclasses import replace
from typing import IO

from atfs_sdk.base import BaseProtector
from atfs_sdk.errors import Skipped
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.gate.filenames import make_output_name
from atfs_sdk.integrations.gate.outputs import ALREADY_PROTECTED, Cleaned, Output, Protected
from atfs_sdk.integrations.gate.request_state import RequestState
from atfs_sdk.integrations.originals import Originals
from atfs_sdk.integrations.seals.signing import append_seal, append_serial, read_seal
from atfs_sdk.integrations.seals.terms import SealTerms
from atfs_sdk.photos.formats import HEAD_BYTES, WRITABLE_FORMATS, identify_format
from atfs_sdk.photos.quality import LOSSY_FORMATS
from atfs_sdk.photos.sizes import FULL_SIZE, Size
from atfs_sdk.report import Result


def seal_result(
    result: Result, protector: BaseProtector, keys: list[bytes], *, unique: bool = False
) -> bytes:
    """Return `result.data` with a seal, or unchanged if `keys` is empty."""
    terms = SealTerms.from_setup(result.report, protector.output.quality, result.report.quality)
    return (
        append_seal(result.data, result.format, keys[0], terms, unique=unique)
        if keys
        else result.data
    )


class UploadProcessor:
    """Makes one photo's outputs. A sealed photo is reused only if it already meets the settings."""

    def __init__(
        self,
        protector: BaseProtector,
        keys: list[bytes],
        file: IO[bytes],
        upload: Upload,
        state: RequestState | None,
    ) -> None:
        self._protector, self._keys, self._upload, self._state = protector, keys, upload, state
        self._previous_record = state.find_record(file) if state else None
        self._original = self._previous_record.upload if self._previous_record else file
        file.seek(0)
        self._format = identify_format(file.read(HEAD_BYTES)) or ""
        terms = read_seal(file, self._format, keys) if self._format in WRITABLE_FORMATS else None
        is_acceptable = (
            terms is not None
            # See `_is_reusable`.
            and protector.is_satisfied_by(file, quality=protector.output.quality)
            and terms.is_at_least_as_strong(SealTerms.from_setup(protector.warm_up()))
        )
        self._terms = terms if is_acceptable else None
        self._data = protector.limits.read(file) if is_acceptable else b""

    def needs_work(self, sizes: list[Size | None]) -> bool:
        return not all(map(self._is_reusable, sizes))

    def create_outputs(self, sizes: list[Size | None], *, unique: bool) -> list[Output]:
        """Return an output for each size. If `unique`, the first new one gets a serial number.

        The serial makes its bytes unique, and its original is stored under their hash.
        """
        try:
            return self._create_protected_outputs(sizes, unique)
        except Skipped as skip:
            files = self._protector.clean_sizes(
                self._original, [size or FULL_SIZE for size in sizes], upload=self._upload
            )
            if unique:
                files[0] = replace(files[0], data=append_serial(files[0].data, files[0].format))
            return [
                Cleaned(file.data, file.format, self._make_name(file.format), None, skip.reason)
                for file in files
            ]

    def store_original(self, output: Output, originals: Originals | None) -> Output:
        """Store this output's original, and record it for the request's later layers.

        The output may get a new serial number, so that no other upload shares the original's name.
        """
        if isinstance(output, Protected) and output.report is None:
            if originals is None:
                return output
            has_original = originals.find(output.data) is not None
            if self._previous_record is None:
                # A re-uploaded output must not lead to the original of its first owner.
                return self._replace_serial(output) if has_original else output
            if has_original and not self._previous_record.is_saved:
                return output
            output = self._replace_serial(output)
        # Copy first: if the disk is full, no original is stored that the request cannot remove.
        upload = (
            self._state.copy_file(self._original)
            if self._state and not self._previous_record
            else self._original
        )
        if originals is not None:
            originals.save(self._protector.limits.read(self._original), output.data)
            if self._previous_record:
                self._previous_record.is_replaced = True
        if self._state:
            report = output.report
            if self._previous_record and isinstance(output, Protected):
                report = report or self._previous_record.report
            self._state.add_record(output.data, upload, originals, report)
        return output

    def _create_protected_outputs(self, sizes: list[Size | None], unique: bool) -> list[Output]:
        pending_indices = [index for index, size in enumerate(sizes) if not self._is_reusable(size)]
        results = dict(
            zip(
                pending_indices,
                self._protect_sizes([sizes[index] for index in pending_indices]),
                strict=True,
            )
        )
        outputs: list[Output] = []
        for index in range(len(sizes)):
            data, format, report = self._data, self._format, None
            if result := results.get(index):
                data = seal_result(
                    result, self._protector, self._keys, unique=unique and index == 0
                )
                format, report = result.format, result.report
            outputs.append(Protected(data, format, self._make_name(format), report))
        return outputs

    def _protect_sizes(self, sizes: list[Size | None]) -> list[Result]:
        protector, upload = self._protector, self._upload
        if sizes == [None]:
            return [protector.protect_file(self._original, upload=upload)]
        if sizes:
            return protector.protect_sizes(
                self._original, [size or FULL_SIZE for size in sizes], upload=upload
            )
        protector.approve(upload)
        protector.hooks.notify("on_skipped", upload, ALREADY_PROTECTED)
        return []

    def _is_reusable(self, size: Size | None) -> bool:
        """Whether the photo is sealed, and can be served at this size without any change."""
        if self._terms is None:
            return False
        qualities = (size.quality if size else None, self._protector.output.quality)
        if self._format in LOSSY_FORMATS and not self._terms.meets_quality(*qualities):
            return False
        if size is None:
            return True
        photo = self._protector.survey(self._data)
        return (
            size.format in (None, self._format)
            and photo.width <= size.width
            and photo.height <= size.height
            and (not size.crop or photo.width * size.height == photo.height * size.width)
            and (photo.frames == 1 or self._format != "TIFF")  # later pages may be larger
        )

    def _replace_serial(self, output: Protected) -> Protected:
        assert self._terms is not None
        data = append_seal(output.data, output.format, self._keys[0], self._terms, unique=True)
        return replace(output, data=data)

    def _make_name(self, format: str) -> str:
        return make_output_name(self._upload.name, format)
