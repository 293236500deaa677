"""Lets a user's blocking activity call `activity.heartbeat()` from the thread that runs it."""

import asyncio
from typing import Any

from temporalio.worker import ActivityInboundInterceptor, ActivityOutboundInterceptor, Interceptor


class _Outbound(ActivityOutboundInterceptor):
    def __init__(self, next: ActivityOutboundInterceptor) -> None:
        super().__init__(next)
        self._loop = asyncio.get_running_loop()

    def heartbeat(self, *details: Any) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            self._loop.call_soon_threadsafe(self.next.heartbeat, *details)
        else:
            self.next.heartbeat(*details)


class _HeartbeatInterceptor(ActivityInboundInterceptor):
    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))


class ThreadSafeHeartbeats(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _HeartbeatInterceptor(next)
