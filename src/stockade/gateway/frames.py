"""One end of an HTTP/2 connection: the h2 library on a Stream."""

from collections.abc import Iterator
from contextlib import suppress  # not the one that logs: here a closed stream is usual

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import ConnectionTerminated, Event
from h2.exceptions import NoSuchStreamError, ProtocolError
from h2.settings import SettingCodes, Settings
from hyperframe.frame import GoAwayFrame, SettingsFrame

from stockade.gateway.relay import Stream
from stockade.gateway.sniffing import PREFACE

MOST_STREAMS = 256
_HEAD = 9  # bytes of a frame: three of length, then its type, flags and stream
_LONGEST_FRAME, _TABLE = 1 << 14, 4096


class End:
    def __init__(self, stream: Stream, is_client: bool) -> None:
        """`is_client` is our own role.

        h2 would end the connection over a header that real programs take. So a request is checked where it is read,
        and a response is passed on as it is.
        """
        config = H2Configuration(
            client_side=is_client,
            validate_inbound_headers=False,
            normalize_inbound_headers=False,
            validate_outbound_headers=is_client,
            normalize_outbound_headers=is_client,
        )
        self.stream, self.http = stream, H2Connection(config)
        settings = {
            SettingCodes.ENABLE_PUSH: 0,
            SettingCodes.MAX_CONCURRENT_STREAMS: MOST_STREAMS,
            SettingCodes.MAX_HEADER_LIST_SIZE: self.http.DEFAULT_MAX_HEADER_LIST_SIZE,
        }
        self.http.local_settings = Settings(is_client, settings)
        self.http.initiate_connection()
        # Only each stream's own window binds, or those that wait could use up the connection's and stop the others.
        self.http.increment_flow_control_window(1 << 30)
        self._received, self._preface = bytearray(), 0 if is_client else len(PREFACE)

    def events(self) -> Iterator[Event]:
        """Read what has come, a frame at a time. Raises EOFError at the end, or ProtocolError.

        h2 takes no frame after a GOAWAY, though the streams before it go on. So it is not shown one.
        """
        if (data := self.stream.receive()) == b"":
            raise EOFError
        self._received += data or b""
        while frame := self._next_frame():
            if frame[3] != GoAwayFrame.type:
                yield from self.http.receive_data(frame)
                if self.http.encoder.header_table_size > _TABLE:  # the peer may offer 4 GB
                    self.http.encoder.header_table_size = _TABLE
                continue
            event, body = ConnectionTerminated(), frame[_HEAD:]
            event.last_stream_id, event.error_code = int.from_bytes(body[:4]) & 0x7FFFFFFF, int.from_bytes(body[4:8])
            yield event

    def _next_frame(self) -> bytes:
        size = self._preface or _HEAD + int.from_bytes(self._received[:3])
        if size > _HEAD + _LONGEST_FRAME:
            raise ProtocolError("a frame is too long")
        if len(self._received) < size:
            return b""
        frame, self._preface = bytes(self._received[:size]), 0
        del self._received[:size]
        return frame

    def flush(self) -> bool:
        """Say whether everything has gone out."""
        try:
            return self.stream.send(self.http.data_to_send())
        except ConnectionResetError:
            if not self.http.config.client_side:
                raise
            self.stream.unsent = b""  # what the server sent before it closed may still be waiting
            return True

    def reset(self, number: int, code: int) -> None:
        with suppress(NoSuchStreamError):
            self.http.reset_stream(number, code)

    def widen(self, number: int, size: int) -> None:
        """Let the peer send that much more on a stream before any of it has been passed on."""
        with suppress(ProtocolError, KeyError):  # h2 may have forgotten the stream
            self.http.increment_flow_control_window(size, number)

    def limit_streams(self, most: int) -> None:
        """Advise the client. h2 is not told, as it would end the connection over streams that are under way."""
        frame = SettingsFrame(settings={SettingCodes.MAX_CONCURRENT_STREAMS: max(1, min(most, MOST_STREAMS))})
        self.stream.send(self.http.data_to_send() + frame.serialize())

    def take_any_length(self, number: int) -> None:
        """h2 would end all streams over a body that differs from its content-length, as that of a 304 does."""
        if stream := self.http.streams.get(number):
            stream._expected_content_length = None

    def go_away(self, code: int = 0) -> None:
        """Ask the client to open no further streams. Those that it has go on."""
        frame = GoAwayFrame(last_stream_id=self.http.highest_inbound_stream_id, error_code=code)
        self.stream.send(self.http.data_to_send() + frame.serialize())
