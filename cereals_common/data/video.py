"""Taking frames out of a video file, in a folder or a bucket."""

import io
from collections.abc import Iterator
from typing import Any

import av
import cv2
import numpy as np

from cereals_common.data.images import check_pixels
from cereals_common.errors import BadInputError
from cereals_common.storage.store import Store, StoredObject

# A playlist that is named like a video would have FFmpeg open other files and addresses.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf", "protocol_whitelist": "none"}
_READ_BYTES = 4 << 20


def frames(
    store: Store, clip: StoredObject, fps: float, max_pixels: int
) -> Iterator[tuple[int, bytes]]:
    """Yield `fps` frames a second of a clip: each one's number from 0, and an upright JPEG."""
    file = io.BufferedReader(_Ranges(store, clip), _READ_BYTES)
    try:
        with av.open(file, "r", container_options=_CONTAINERS, metadata_errors="ignore") as video:
            if not video.streams.video:
                raise BadInputError("it has no video track")
            stream, start, taken = video.streams.video[0], None, -1
            check_pixels(stream.width, stream.height, max_pixels)
            for number, frame in enumerate(video.decode(stream)):
                seconds = (
                    frame.time if frame.pts is not None else number / (stream.guessed_rate or 25)
                )
                start = seconds if start is None else start
                if (due := int((seconds - start + 1e-3) * fps)) > taken:
                    taken = due
                    pixels = np.rot90(frame.to_ndarray(format="bgr24"), round(frame.rotation / 90))
                    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
                    yield number, jpeg.tobytes()
    except av.FFmpegError as error:
        raise BadInputError(f"truncated, corrupt or unknown video ({error.strerror})") from None
    if taken < 0:
        raise BadInputError("it has no frames")


class _Ranges(io.RawIOBase):
    """A stored object as a file, read piece by piece so that a long clip needs little memory."""

    def __init__(self, store: Store, entry: StoredObject) -> None:
        self._store, self._entry, self._at = store, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._entry.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._entry.size - self._at))
        data = self._store.get(self._entry.key, self._at, length)
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
