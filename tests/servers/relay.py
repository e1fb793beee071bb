"""A loopback TCP relay that a test can break and mend."""

import asyncio
import contextlib
import threading

from tests.servers.ports import HOST
from tests.servers.server import Resource


class Relay(Resource):
    """Forwards `.port` to a loopback port. It has its own thread, so any test can call it."""

    host = HOST

    def __init__(self, port):
        self.target_port = port
        self._listener = None
        self._connections = set()
        self._flowing = asyncio.Event()

    def set_up(self):
        self.port = self.reserve_port()
        self._loop = asyncio.new_event_loop()
        self.cleanup.callback(self._loop.close)
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        self.cleanup.callback(thread.join)
        self.cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self.cleanup.callback(self.cut)
        self.restore()

    def cut(self):
        """Drop every connection and refuse new ones."""
        self._call(self._cut())

    def stall(self):
        """Keep connections and accept new ones, but forward nothing."""
        self._call(self._listen(flowing=False))

    def restore(self):
        """Forward again, starting with what a stall held back."""
        self._call(self._listen(flowing=True))

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self, *, flowing):
        if flowing:
            self._flowing.set()
        else:
            self._flowing.clear()
        if self._listener is None:
            self._listener = await asyncio.start_server(self._accept, HOST, self.port)

    async def _cut(self):
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader, writer):
        if self._listener is None:
            writer.transport.abort()
            return
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, client_reader, client_writer):
        await self._flowing.wait()
        try:
            server_reader, server_writer = await asyncio.open_connection(HOST, self.target_port)
        except OSError:
            return
        try:
            await asyncio.gather(
                self._copy(client_reader, server_writer), self._copy(server_reader, client_writer)
            )
        finally:
            server_writer.transport.abort()

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        writer.close()
        with contextlib.suppress(OSError):
            await writer.wait_closed()
