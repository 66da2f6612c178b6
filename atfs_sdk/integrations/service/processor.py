"""Taking each request through the queue and the gate."""

from functools import partial
from typing import IO

import anyio.to_thread
from fastapi import Request, Response

from atfs_sdk.errors import AtfsError, NotAPhoto, Skipped
from atfs_sdk.hooks import Upload
from atfs_sdk.integrations.gate import Cleaned, Gate, Secret, Unchanged
from atfs_sdk.integrations.gate.inspection import Inspection, inspect_with_keys
from atfs_sdk.integrations.service.body import receive_upload
from atfs_sdk.integrations.service.errors import make_parameter_error
from atfs_sdk.integrations.service.parameters import Parameters
from atfs_sdk.integrations.service.profiles import Profiles
from atfs_sdk.integrations.service.queue import RequestQueue
from atfs_sdk.integrations.service.responses import build_response

SOURCE = "service"


class RequestProcessor:
    """Handles the routes that receive a photo, in one worker process."""

    def __init__(
        self, profiles: Profiles, secret: Secret | None, max_in_flight: int, max_waiting: int
    ) -> None:
        self._profiles = profiles
        self._create_gate = partial(
            Gate,
            secret=secret,
            other_files="refuse",
            max_in_flight=max_in_flight,
            max_waiting=max_waiting,
        )
        self._keys = self._create_gate(profiles.default).keys  # It also validates the options.
        self.queue = RequestQueue(max_in_flight, max_waiting)

    async def protect(self, request: Request) -> Response:
        upload = Upload(None, SOURCE, {"request": request, "request_id": request.state.request_id})
        is_in_gate = False
        try:
            with self.queue.reserve_slot():
                async with receive_upload(request, self._profiles.limits) as (request_file, fields):
                    parameters = Parameters.parse([*request.query_params.multi_items(), *fields])
                    upload = Upload(
                        parameters.name or request_file.name or None, SOURCE, upload.context
                    )
                    async with self.queue.acquire_worker(request):
                        is_in_gate = True
                        # Its own limiter keeps the photo out of the app's pool of 40 threads.
                        return await anyio.to_thread.run_sync(
                            partial(self._protect_file, request_file.file, upload, parameters),
                            limiter=anyio.CapacityLimiter(1),
                        )
        except AtfsError as error:
            if not is_in_gate:  # The gate notifies the hooks of its own errors.
                self._profiles.default.hooks.notify("on_error", upload, error)
            raise

    async def inspect(self, request: Request) -> Inspection | None:
        with self.queue.reserve_slot():
            async with receive_upload(request, self._profiles.limits) as (request_file, fields):
                if names := [*request.query_params, *dict(fields)]:
                    raise make_parameter_error([{"loc": names[:1], "msg": "Unknown parameter"}])
                return await anyio.to_thread.run_sync(
                    inspect_with_keys, request_file.file, self._keys
                )

    def _protect_file(self, file: IO[bytes], upload: Upload, parameters: Parameters) -> Response:
        sizes = parameters.parse_sizes()
        gate = self._create_gate(self._profiles.get_protector(parameters), seals=parameters.seal)
        outputs = gate.process_upload_sizes(file, upload, sizes)
        # Status 200 always means protected.
        if isinstance(outputs, Unchanged):
            raise NotAPhoto(outputs.reason)
        if isinstance(outputs[0], Cleaned):
            raise Skipped(outputs[0].reason)
        return build_response(outputs)
