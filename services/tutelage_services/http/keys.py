"""Bearer keys. Only their digests are kept, and no message quotes one."""

import hmac
from hashlib import sha256
from pathlib import Path

from tutelage_core.errors import UnauthorizedError, UsageError
from tutelage_proto.client import check_key


class Keys:
    def __init__(self, api_key: str | None = None, keys_file: Path | None = None) -> None:
        self._names: dict[bytes, str | None] = {}
        if api_key and api_key.strip():
            self._names[_digest(check_key(api_key.strip()))] = None
        if keys_file:
            self._read(keys_file)

    def __bool__(self) -> bool:
        return bool(self._names)

    def name(self, authorization: str) -> str | None:
        """The name of the key in this header, if it has one."""
        if not self._names:
            return None
        scheme, _, key = authorization.partition(" ")
        offered = _digest(key.strip())
        found = [name for digest, name in self._names.items() if hmac.compare_digest(digest, offered)]
        if not found or scheme.lower() != "bearer":
            raise UnauthorizedError("Send a valid key in the header `Authorization: Bearer KEY`.")
        return found[0]

    def _read(self, path: Path) -> None:
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
            raise UsageError(f"Could not read the keys file {path}: {reason}.") from None
        before = len(self._names)
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line or line.startswith("#"):
                continue
            name, _, key = map(str.strip, line.partition("="))
            # A bare base64 key ends in "=", and must not be taken for a name.
            if not name or not key.strip("="):
                raise UsageError(f"{path}, line {number}: write each key as NAME=KEY.")
            digest = _digest(check_key(key))
            if digest in self._names:
                raise UsageError(f"{path}, line {number}: this key is already in use. Give each its own.")
            self._names[digest] = name
        if len(self._names) == before:
            raise UsageError(f"{path} holds no key. Write one NAME=KEY a line.")


def _digest(key: str) -> bytes:
    return sha256(key.encode()).digest()
