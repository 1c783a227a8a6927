"""The value types of the configuration. A validator's message says what to write instead."""

import hashlib
import ipaddress
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
)
from yarl import URL

from gateway.config import standins


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


def list_folder(folder: Path) -> list[Path]:
    """Its YAML files. Hidden names are editors' drafts, and a mounted ConfigMap's own folders."""
    names = sorted(name for name in os.listdir(folder) if name.lower().endswith((".yaml", ".yml")))
    return [folder / name for name in names if not name.startswith(".")]


def fingerprint(path: Path) -> bytes:
    """A hash of the content, since a ConfigMap changes by swapping a symlink. Empty for what cannot be read."""
    try:
        return hashlib.sha256(repr(list_folder(path)).encode() if path.is_dir() else path.read_bytes()).digest()
    except (OSError, ValueError):
        return b""


@dataclass
class Source:
    """Where values come from: the folder for their relative paths, and the files that they name.

    `files` has the fingerprints of the files that this source's values name. `seen` has those of the whole load, and
    is shared by its sources. Without `secrets`, no named file is opened.
    """

    folder: Path = field(default_factory=Path)
    secrets: bool = True
    seen: dict[Path, bytes] = field(default_factory=dict)
    files: dict[Path, bytes] = field(default_factory=dict)

    def note(self, path: Path) -> bytes:
        """Call it before reading `path`, so that a change during the load is still seen as one."""
        if path not in self.seen:
            self.seen[path] = fingerprint(path)
        return self.files.setdefault(path, self.seen[path])


def _source(info: ValidationInfo) -> Source:
    return info.context or Source()


def reads_files(info: ValidationInfo) -> bool:
    """A validator that opens a `File` must ask this first."""
    return _source(info).secrets


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def parse_address(value: object) -> Address:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", str(value).strip())
    if not match or int(match[3]) > 65535:
        raise ValueError("write HOST:PORT, such as 127.0.0.1:8080 or 0.0.0.0:8080")
    return Address((match[1] or match[2]).lower(), int(match[3]))


def _url(value: str) -> str:
    value = value.strip()
    try:
        url = URL(value)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or not re.fullmatch(r"[!-~]+", value):
        raise ValueError("write a full URL in ASCII without spaces, such as https://agent.example.com/a2a")
    if url.user or url.password or url.fragment:
        raise ValueError("leave the user name, password and #fragment out of this URL")
    return value


def _secure(value: str) -> str:
    url = URL(value)
    if url.scheme != "https" and not is_loopback(url.host):
        raise ValueError("use https: plain http is accepted only on loopback")
    return value


def _base(value: str) -> str:
    if "?" in value:
        raise ValueError("leave the ?query out of this URL")
    return value.rstrip("/")


def _origin(value: str) -> str:
    if URL(value).path_qs != "/" or "*" in value:
        raise ValueError("write only scheme, host and port, with no wildcard, such as https://app.example.com")
    return str(URL(value).origin())


def _path(value: Path, info: ValidationInfo) -> Path:
    return _source(info).folder / os.path.expanduser(value)


def _file(value: Path, info: ValidationInfo) -> Path:
    path = _path(value, info)
    if not reads_files(info):
        return path
    _source(info).note(path)
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read {path} ({error.strerror}); correct the path or its permissions") from None
    return path


def _secret(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, SecretStr):  # kept from the last load
        return value
    if isinstance(value, dict) and list(value) == ["file"] and isinstance(value["file"], str):
        if not reads_files(info):
            return standins.FOR_SECRET_FILE
        # A decoding error would quote a byte of the secret. UTF-16 is refused below, for its zero bytes.
        value = _file(Path(value["file"]), info).read_text("utf-8-sig", "replace")
    if not isinstance(value, str) or not re.fullmatch(r"[^\x00-\x1f\x7f\ufffd]+", value.strip()):
        raise ValueError("write one line of text, ${VARIABLE}, or {file: PATH} for a file that holds one line in UTF-8")
    return value.strip()


def _proxy(value: SecretStr) -> SecretStr:
    if not re.fullmatch(r"https?://([^\s/]+@)?(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?/?", value.get_secret_value()):
        raise ValueError("write an HTTP proxy's URL, such as http://proxy.example.com:3128")
    try:
        URL(value.get_secret_value())
    except ValueError:  # its text may quote the password
        raise ValueError("use a port below 65536, and percent-encode the user name and password") from None
    return value


def _long_enough(key: SecretStr) -> SecretStr:
    if len(key.get_secret_value()) < 32:
        raise ValueError("use at least 32 characters, such as the output of `openssl rand -base64 32`")
    return key


def _size(value: str) -> int:
    """Also takes `64Mi`, as Kubernetes writes it."""
    return int(TypeAdapter(ByteSize).validate_python(re.sub(r"i$", "iB", value)))


def matching(pattern: str, remedy: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(remedy)
        return value

    return AfterValidator(check)


def text_as(convert: Callable[[str], Any]) -> BeforeValidator:
    """Convert a value that is text, and leave any other for the field's own type to judge."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


_TEXT = {"type": "string"}
_ONE_OR_MANY = WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]})
_FROM_FILE = {"type": "object", "properties": {"file": _TEXT}, "required": ["file"], "additionalProperties": False}

Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Text], text_as(lambda one: [one]), _ONE_OR_MANY]
Scope = Annotated[str, matching(r"[!#-\[\]-~]+", "a scope has no spaces or quotes; list each one apart")]
Scopes = Annotated[list[Scope], text_as(lambda words: words.replace(",", " ").split()), _ONE_OR_MANY]
Listen = Annotated[Address, PlainValidator(parse_address), WithJsonSchema(_TEXT)]
Url = Annotated[str, AfterValidator(_url)]
SecureUrl = Annotated[Url, AfterValidator(_secure)]
BaseUrl = Annotated[Url, AfterValidator(_base)]
Origin = Annotated[Url, AfterValidator(_origin)]
Folder = Annotated[Path, AfterValidator(_path)]
File = Annotated[Path, AfterValidator(_file)]
Secret = Annotated[SecretStr, BeforeValidator(_secret), WithJsonSchema({"anyOf": [_TEXT, _FROM_FILE]})]
Keys = Annotated[
    list[Annotated[Secret, AfterValidator(_long_enough)]],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    WithJsonSchema({"anyOf": [_TEXT, _FROM_FILE, {"type": "array", "items": {"anyOf": [_TEXT, _FROM_FILE]}}]}),
]
ProxyUrl = Annotated[Secret, AfterValidator(_proxy)]
HeaderName = Annotated[str, matching(r"[\w!#$%&'*+.^`|~-]+", "write a header name, such as X-Team")]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Size = Annotated[int, text_as(_size), Field(ge=1), WithJsonSchema({"type": ["integer", "string"]})]
