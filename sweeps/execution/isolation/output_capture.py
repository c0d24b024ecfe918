"""Splitting a worker's stdout and stderr into one bounded log for each run."""

import os
from collections import deque

MAX_LOG_BYTES = 2**20
"""Of a longer output, half of this is kept from the start and half from the end."""
END_OF_RUN = b"\0\xff\x9b\x1d\xc4\x07sweeps\xe2\x80\xfa\x53\xb6\0"
"""The worker writes this to the pipe after each run."""
_READ_BYTES = 2**16


class OutputCapture:
    """The reading end `fd` of a worker's output pipe."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._logs: deque[bytes] = deque()
        self._buffer, self._omitted_count = bytearray(), 0
        os.set_blocking(fd, False)

    def read_output(self) -> bool:
        """Read some of what the pipe holds, and return whether it held anything."""
        try:
            content = os.read(self.fd, _READ_BYTES)
        except BlockingIOError:
            return False
        start = max(0, len(self._buffer) - len(END_OF_RUN))
        *endings, remainder = (self._buffer[start:] + content).split(END_OF_RUN)
        del self._buffer[start:]
        for ending in endings:
            self._append_output(ending)
            self._finish_log()
        self._append_output(remainder)
        return bool(content)

    def take_log(self) -> bytes:
        """Return the output of the next run, which has ended or been killed."""
        while not self._logs:
            if not self.read_output():
                self._finish_log()
        return self._logs.popleft()

    def _append_output(self, content: bytearray) -> None:
        self._buffer += content
        if len(self._buffer) > 2 * MAX_LOG_BYTES:
            self._truncate_buffer(MAX_LOG_BYTES + len(END_OF_RUN))

    def _truncate_buffer(self, size: int) -> None:
        excess = max(0, len(self._buffer) - size)
        del self._buffer[MAX_LOG_BYTES // 2 : MAX_LOG_BYTES // 2 + excess]
        self._omitted_count += excess

    def _finish_log(self) -> None:
        self._truncate_buffer(MAX_LOG_BYTES)
        if self._omitted_count:
            note = f"\n[{self._omitted_count:,} bytes of output omitted]\n".encode()
            self._buffer[MAX_LOG_BYTES // 2 : MAX_LOG_BYTES // 2] = note
        self._logs.append(bytes(self._buffer))
        self._buffer, self._omitted_count = bytearray(), 0
