"""A limit on a request's address and headers, which uvicorn would gather without end."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 * 2**10


class BoundedHeaders(HttpToolsProtocol):
    _header_bytes: int | None = None
    """How much has come, while the headers are not complete."""

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None and not self.transport.is_closing():
            self._header_bytes += len(data)
            if self._header_bytes > MAX_HEADER_BYTES:
                self.send_400_response(
                    f"The headers are over the limit of {MAX_HEADER_BYTES} bytes."
                )
