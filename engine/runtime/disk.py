"""A cache of byte strings in a folder that several processes may share. Whatever goes wrong with it is a miss."""

import hashlib
import os
import secrets
import threading
from contextlib import suppress
from pathlib import Path

_BLOCK_BYTES = 4096
_SUM_BYTES = 32
_ENTRY = ".entry"
_DRAFT = ".entry-draft"


def digest(*parts: str | bytes) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()


class DiskCache:
    """Keys are relative paths made of digests. With no folder, it holds nothing."""

    def __init__(self, folder: Path | None, limit_bytes: int) -> None:
        self.folder = folder
        self._limit = limit_bytes
        self._room = 0
        """What may be written before the folder is measured again."""
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        if self.folder is None:
            return None
        path = self.folder / (key + _ENTRY)
        try:
            if path.stat().st_size > self._limit:
                return None
            entry = path.read_bytes()
        except OSError:
            return None
        value = entry[_SUM_BYTES:]
        if entry[:_SUM_BYTES] != _checksum(key, value):
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def keys_under(self, prefix: str) -> list[str]:
        try:
            names = sorted(os.listdir(self.folder / prefix)) if self.folder else []
        except OSError:
            return []
        return [f"{prefix}/{name.removesuffix(_ENTRY)}" for name in names if name.endswith(_ENTRY)]

    def put(self, key: str, value: bytes) -> None:
        size = _occupied(_SUM_BYTES + len(value))
        if self.folder is None or size > self._limit:
            return
        self._make_room(self.folder, size)
        path = self.folder / (key + _ENTRY)
        draft = path.with_name(f"{secrets.token_hex(8)}{_DRAFT}")
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)  # whoever can write here can run code
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(key, value) + value)
            draft.replace(path)
        except OSError:
            with suppress(OSError):
                draft.unlink()

    def _make_room(self, folder: Path, size: int) -> None:
        """Deletes the entries that were used longest ago. Other processes' writes are seen at the next measuring."""
        with self._lock:
            if size > self._room:
                self._room = max(size, self._limit // 8)
                entries = sorted(_entries(folder))
                excess = sum(occupied for _, occupied, _ in entries) + self._room - self._limit
                for _, occupied, path in entries:
                    if excess <= 0:
                        break
                    excess -= occupied
                    with suppress(OSError):
                        os.unlink(path)
                        os.rmdir(os.path.dirname(path))
            self._room -= size


def _checksum(key: str, value: bytes) -> bytes:
    return bytes.fromhex(digest(key, value))


def _occupied(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _entries(folder: Path) -> list[tuple[float, int, str]]:
    """Each entry's last use, size and path. Other files are not ours to delete."""
    entries = []
    for parent, _, names in os.walk(folder):
        for name in [name for name in names if name.endswith((_ENTRY, _DRAFT))]:
            with suppress(OSError):
                stat = os.stat(path := os.path.join(parent, name))
                entries.append((stat.st_mtime, _occupied(stat.st_size), path))
    return entries
