"""The fsspec file system of a URL, and what each kind needs to give exact and fresh answers."""

import os
from functools import cache
from typing import Any
from urllib.parse import unquote

from tokenloom.core.errors import Error, UsageError
from tokenloom.core.redaction import AZURE, redact, secret_for
from tokenloom.io.urls import is_web

Entry = dict[str, Any]
"""What fsspec tells of a file or folder: its `name`, `type`, `size` and more."""

CONNECTIONS = 64
S3 = ("s3", "s3a")
_GCS = ("gs", "gcs")
_PACKAGES = dict.fromkeys(S3, "s3fs") | dict.fromkeys(_GCS, "gcsfs") | dict.fromkeys(AZURE, "adlfs")


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def connect(url: str, *, decoding: bool = True) -> tuple[Any, str]:
    """Return the URL's fsspec file system, and the path within it.

    Without `decoding`, gcsfs leaves an object's `Content-Encoding` as it is, as s3fs always does.
    """
    scheme, _, rest = url.partition("://")
    if is_web(url):
        raise UsageError(f"{url}: files on the web can only be read, each by its own URL.")
    raw = scheme in _GCS and not decoding
    system = _file_system(scheme, rest.split("/")[0], secret_for(url).login, raw, os.getpid())
    return system, system._strip_protocol(url)


@cache
def _file_system(scheme: str, host: str, login: str, raw: bool, process: int) -> Any:
    import fsspec

    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if scheme in S3:
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        ours = {"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}}
        options["config_kwargs"] = ours | own
        if login:
            options["key"], _, options["secret"] = map(unquote, login.partition(":"))
            login = ""
    if raw:
        own = {}
        for name in _GCS:
            own |= fsspec.config.conf.get(name, {}).get("session_kwargs", {})
        options["session_kwargs"] = own | {"auto_decompress": False}
    if scheme in AZURE and "@" in host and "." not in host:  # adlfs reads only a full host name
        options["account_name"] = host.partition("@")[2]
    root = f"{scheme}://{login}@{host}" if login else f"{scheme}://{host}"
    try:
        system = fsspec.url_to_fs(root, **options)[0]
    except (ImportError, ValueError) as error:
        remedy = redact(str(error), from_library=True).rstrip(".")
        if isinstance(error, ImportError) and scheme in _PACKAGES:
            remedy = f"pip install {_PACKAGES[scheme]}"
        raise UsageError(f"{scheme}:// cannot be used here: {remedy}.") from None
    if scheme in S3:
        system.retries = 1  # `retrying` does the retries, alike for every kind of storage
    return system


def info(url: str) -> Entry:
    system, path = connect(url)
    if scheme_of(url) != "hf":
        return dict(system.info(path))
    try:  # Once refreshed, an entry has its version only if it is expanded.
        return dict(system.info(path, refresh=True, expand_info=True))
    except FileNotFoundError:
        system.invalidate_cache(path)  # or a repository would stay missing once it is made
        raise


def read(url: str, start: int, stop: int | None) -> bytes:
    """Read a range of the bytes as they are stored, and no more than that, or the whole object."""
    system, path = connect(url, decoding=stop is None)
    options: dict[str, Any] = {} if stop is None else {"start": start, "end": stop}
    if scheme_of(url) == "hf":  # It would read 5 MiB ahead, and take the size from its cache.
        options |= {"cache_type": "none", "size": stop or 0}
        options |= {"block_size": 0} if stop is None else {}
    data: bytes = system.cat_file(path, **options)
    return data


def entries(url: str, *, deep: bool, prefix: str = "") -> dict[str, Entry]:
    """List a folder, or with `deep` every file below it, by paths from the folder. Faults raise.

    `prefix` is a hint: only files directly in the folder whose names begin with it are wanted.
    fsspec's own `walk`, `find` and `glob` take a folder that they fail to list for an empty one.
    So `find` is used only where the storage's own version of it is a single listing.
    """
    (system, path), scheme = connect(f"{url}/"), scheme_of(url)
    path = path.rstrip("/") or path  # the top folder of a host keeps its slash
    options: dict[str, Any] = {"detail": True}
    if scheme == "hf":  # It ignores `use_listings_cache`, and has several spellings of a path.
        path, options["refresh"] = system.resolve_path(path).unresolve(), True
    elif prefix and scheme in S3 + _GCS:
        deep, options["prefix"] = True, prefix
    found = system.find(path, **options).values() if deep else system.ls(path, **options)
    inside = f"{path}/".lstrip("/")
    named = ((entry["name"].lstrip("/"), entry) for entry in found)
    return {
        name.removeprefix(inside).rstrip("/"): entry
        for name, entry in named
        if name.startswith(inside) and name != inside and not _is_placeholder(entry)
    }


def lists_deeply(url: str) -> bool:
    """Tell whether `entries` can be `deep` for this storage."""
    return scheme_of(url) in (*S3, *_GCS, *AZURE, "hf")


def _is_placeholder(entry: Entry) -> bool:
    """Tell whether this is the empty object by which a web console shows a new folder."""
    return bool(entry["type"] == "file" and entry["name"].endswith("/"))


def refuse_encoded(url: str) -> None:
    """Raise if Google Cloud Storage keeps the object compressed under a `Content-Encoding`."""
    if scheme_of(url) in _GCS and info(url).get("contentEncoding") == "gzip":
        raise Error(
            f"{url}: cannot read it in ranges, since it is stored with Content-Encoding: gzip. "
            "Upload it again without that encoding."
        )


def refuse_writing(url: str) -> None:
    """Raise if the URL is of a Hub repository, where each file written would be a commit."""
    if url.startswith("hf://") and not url.startswith("hf://buckets/"):
        raise UsageError(
            f"{url}: cannot write to a Hub repository, since each file would be a commit of its "
            "own. Write to a local folder, then send that with `hf upload`."
        )
