"""A client of the user's Dask cluster, which is never shut down."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import dask
from distributed import Client, Security, SpecCluster
from distributed.core import Status

from pipeline.config import Cluster
from pipeline.errors import UsageError

CLOSE_SECONDS = 5
DEFAULT_DASHBOARD_LINK = {"distributed.dashboard.link": "{scheme}://{host}:{port}/status"}

logger = logging.getLogger(__name__)
client_logger = logging.getLogger("distributed.client")


class _SingleConnectionClient(Client):
    """It closes when its stream does.

    Dask would reconnect under the same id, which the scheduler removes once it notices the old stream's end.
    """

    async def _reconnect(self) -> None:
        self._timeout = 0
        await super()._reconnect()


@asynccontextmanager
async def connect_client(settings: Cluster, timeout: float | None = None) -> AsyncIterator[Client]:
    """`timeout` is in seconds, and defaults to Dask's for a connection."""
    timeout = timeout or dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    # Dask leaves futures that nobody awaits, and logs lost connections, which the driver reports itself.
    asyncio.get_running_loop().set_exception_handler(lambda _, context: logger.debug("%s", context))
    previous_level = client_logger.level
    client_logger.setLevel(logging.CRITICAL)
    client = None
    try:
        try:
            client = _SingleConnectionClient(  # type: ignore[no-untyped-call]
                settings.scheduler,
                scheduler_file=settings.scheduler_file,
                security=_create_security(settings),
                timeout=timeout,
                asynchronous=True,
                set_as_default=False,
                name="tosa-sweep",
            )
            async with asyncio.timeout(timeout + 1):  # Dask itself waits for a scheduler file indefinitely
                await client
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            lacks_file = settings.scheduler_file and not Path(settings.scheduler_file).exists()
            cause = "the file does not exist" if lacks_file else str(error) or "no response"
            address = settings.scheduler or settings.scheduler_file
            raise UsageError(f"cannot reach the scheduler at {address}: {cause}") from None
        yield client
    finally:
        if client is not None:
            with suppress(OSError):
                await asyncio.wait_for(client.close(), CLOSE_SECONDS)  # type: ignore[no-untyped-call]
        client_logger.setLevel(previous_level)


def get_dashboard_url(client: Client) -> str | None:
    """The user's link template may name an environment variable that is not set here."""
    for settings in ({}, DEFAULT_DASHBOARD_LINK):
        with suppress(LookupError, ValueError), dask.config.set(settings):
            return str(client.dashboard_link)
    return None


def _create_security(settings: Cluster) -> Security | None:
    """From the config, or from a cluster object in this process. None leaves TLS to Dask's configuration."""
    if tls := settings.tls:
        return Security(
            tls_ca_file=tls.ca_file, tls_client_cert=tls.cert, tls_client_key=tls.key, require_encryption=True
        )
    if (settings.scheduler or "").startswith("tls://"):
        # With `security=True`, only that object has the credentials. Dask has no public list of clusters.
        for cluster in gc.get_objects():
            is_running = issubclass(type(cluster), SpecCluster) and cluster.status is Status.running
            if is_running and cluster.scheduler_address == settings.scheduler:
                security: Security = cluster.security
                return security
    return None
