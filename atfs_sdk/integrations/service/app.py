"""The service's routes."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from atfs_sdk.errors import ConfigurationError, Overloaded
from atfs_sdk.integrations.gate import Secret
from atfs_sdk.integrations.gate.inspection import Inspection
from atfs_sdk.integrations.logs import LoggingHook
from atfs_sdk.integrations.prometheus import PrometheusHook, exposition, initialize_series
from atfs_sdk.integrations.service import body, responses
from atfs_sdk.integrations.service.access import Access
from atfs_sdk.integrations.service.errors import add_error_handlers, describe_errors
from atfs_sdk.integrations.service.parameters import Overrides, Parameters
from atfs_sdk.integrations.service.processor import SOURCE, RequestProcessor
from atfs_sdk.integrations.service.profiles import ProfileKeywords, Profiles
from atfs_sdk.integrations.service.queue import RequestQueue
from atfs_sdk.integrations.service.request_ids import RequestIdMiddleware
from atfs_sdk.protector import Protector
from atfs_sdk.remote.wire import Description, validate_token

_PAGE = Path(__file__).with_name("page")
_PAGE_POLICY = "default-src 'self'; img-src blob: data:; frame-ancestors 'none'; form-action 'none'"


def create_app(
    protector: Protector | None = None,
    *,
    profiles: ProfileKeywords | None = None,
    token: str | None = None,
    secret: Secret | None = None,
    max_in_flight: int = 2,
    max_waiting: int = 16,
) -> FastAPI:
    """Load the models, and return the ASGI app. Without a token it works only on loopback.

    `profiles` maps each profile's name to the keywords that it changes in `protector`.
    """
    protector = Protector() if protector is None else protector
    if not isinstance(protector, Protector):
        raise ConfigurationError(f"The service needs a Protector of its own, not {protector!r}.")
    protector = protector.replace()
    for cls in (LoggingHook, PrometheusHook):
        if not protector.hooks.has_instance(cls):  # A second would log or count each photo twice.
            protector.hooks = protector.hooks.with_hook(cls())
    initialize_series(SOURCE)
    protectors = Profiles(protector, profiles or {})
    processor = RequestProcessor(protectors, secret, max_in_flight, max_waiting)
    protectors.warm_up()

    app = FastAPI(
        title="atfs",
        summary="Protects photos against generative editing.",
        version="1",
        docs_url=None,  # These two pages load scripts from a CDN.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    add_error_handlers(app)
    app.add_middleware(RequestIdMiddleware)
    app.include_router(
        _create_private_router(protectors, processor),
        dependencies=[Depends(Access(validate_token(token)))],
        responses=describe_errors(401, 403),
    )
    app.include_router(_create_public_router(processor.queue))
    app.mount("/page", StaticFiles(directory=_PAGE))
    return app


def _create_private_router(profiles: Profiles, processor: RequestProcessor) -> APIRouter:
    router = APIRouter()

    @router.post(
        "/v1/protect",
        responses=describe_errors() | {200: responses.OPENAPI_RESPONSE},
        openapi_extra={"requestBody": body.describe_body(has_parameters=True)},
    )
    async def protect(request: Request, _: Annotated[Parameters, Query()]) -> Response:
        """Protect a photo. The parameters can be fields of a multipart body too."""
        return await processor.protect(request)

    @router.post(
        "/v1/inspect",
        responses=describe_errors(400, 408, 413, 503),
        openapi_extra={"requestBody": body.describe_body(has_parameters=False)},
    )
    async def inspect(request: Request) -> Inspection | None:
        """What a file records of its protection, and whether this service's secret sealed it.

        The result is null for a file with neither a record nor a seal.
        """
        return await processor.inspect(request)

    @router.get("/v1/setup", name="setup", responses=describe_errors(400))
    def get_setup(request: Request, _: Annotated[Overrides, Query()]) -> Description:
        """What the service runs with these parameters, its limits, and its profiles."""
        protector = profiles.get_protector(Overrides.parse(request.query_params.multi_items()))
        return Description(protector.warm_up(), protector.limits, protector.output, profiles.names)

    @router.get("/metrics", name="metrics", responses={200: {"content": {"text/plain": {}}}})
    def get_metrics() -> Response:
        """Prometheus metrics, summed over the workers."""
        text, content_type = exposition()
        return Response(text, media_type=content_type)

    return router


def _create_public_router(queue: RequestQueue) -> APIRouter:
    router = APIRouter()
    temporary_directory = tempfile.gettempdir()

    @router.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    @router.get("/healthz", name="health")
    async def check_health() -> dict[str, str]:
        """The worker is alive. It does not respond before its models have loaded."""
        return {"status": "alive"}

    @router.get("/readyz", name="readiness", responses=describe_errors(503))
    async def check_readiness() -> dict[str, str]:
        """The worker has capacity for another photo."""
        if not queue.has_capacity:
            raise Overloaded("The queue is full.")
        if shutil.disk_usage(temporary_directory).free < body.MAX_MEMORY_BYTES:
            raise Overloaded("The temporary directory is full.")
        return {"status": "ready"}

    return router
