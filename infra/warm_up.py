"""Have the engine start the dynamic providers' process while the program is still importing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import grpc
from pulumi.runtime import proto, settings

_SECONDS = 60


@contextmanager
def dynamic_provider_starting() -> Iterator[None]:
    """The engine starts another Python when the program first names a provider, and waits for it.

    Calling a function names the provider and declares no resource. It has no functions, so the
    answer is an error. Never do this to a cloud's provider: the state would take its credentials
    before they were checked.
    """
    monitor = settings.get_monitor()
    if not isinstance(monitor, proto.ResourceMonitorStub):  # Such as the mocks of a user's tests.
        yield
        return
    request = proto.ResourceInvokeRequest(tok="pulumi-python:dynamic/tritonup:start")
    call = monitor.Invoke.future(request, timeout=_SECONDS)
    try:
        yield
    finally:
        with suppress(grpc.RpcError):
            call.result()
