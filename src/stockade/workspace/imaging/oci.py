"""An image as an OCI archive of one layer, which skopeo, podman and containerd take."""

import hashlib
import io
import json
import os
import tarfile
from typing import IO, Any

from stockade.util.errors import StockadeError

_TYPE = "application/vnd.oci.image."
_PLATFORM = {"architecture": "amd64", "os": "linux"}


def _blob(described: dict[str, Any]) -> str:
    return f"blobs/{described['digest'].replace(':', '/')}"


def write(layer: IO[bytes], tag: str, target: IO[bytes]) -> None:
    """Write the archive. `layer`, a file of tar, stays uncompressed, since the tool that pushes it compresses it."""

    def add(name: str, file: IO[bytes] | None) -> None:
        member = tarfile.TarInfo(name)
        member.uid, member.gid = os.geteuid(), os.getegid()  # an older skopeo gives each to its owner, or fails
        if file:
            member.size = file.seek(0, io.SEEK_END)
            file.seek(0)
        else:
            member.type, member.mode = tarfile.DIRTYPE, 0o755
        archive.addfile(member, file)

    def add_blob(kind: str, file: Any) -> dict[str, Any]:
        file.seek(0)
        digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
        described = {"mediaType": _TYPE + kind, "digest": digest, "size": file.seek(0, io.SEEK_END)}
        add(_blob(described), file)
        return described

    def as_json(**fields: object) -> IO[bytes]:
        return io.BytesIO(json.dumps(fields).encode())

    with tarfile.open(fileobj=target, mode="w") as archive:
        add("oci-layout", as_json(imageLayoutVersion="1.0.0"))
        add("blobs", None)
        add("blobs/sha256", None)
        files = add_blob("layer.v1.tar", layer)
        run = {"User": "1000:1000", "Env": ["PATH=/usr/local/bin:/usr/bin:/usr/sbin"], "Cmd": ["/bin/bash"]}
        rootfs = {"type": "layers", "diff_ids": [files["digest"]]}
        config = add_blob("config.v1+json", as_json(**_PLATFORM, config=run, rootfs=rootfs))
        kind = "manifest.v1+json"
        manifest = add_blob(kind, as_json(schemaVersion=2, mediaType=_TYPE + kind, config=config, layers=[files]))
        names = {
            "org.opencontainers.image.ref.name": tag,
            "io.containerd.image.name": f"localhost/stockade-guest:{tag}",
        }
        manifest |= {"platform": _PLATFORM, "annotations": names}
        add("index.json", as_json(schemaVersion=2, mediaType=f"{_TYPE}index.v1+json", manifests=[manifest]))


def unwrapped(file: IO[bytes]) -> IO[bytes]:
    """Open the layer of an archive that `write` made. Any other file is itself."""
    if file.peek(11)[:11] != b"oci-layout\0":  # type: ignore[attr-defined]
        return file
    archive = tarfile.open(fileobj=file, mode="r:")

    def opened(name: str) -> Any:
        return archive.extractfile(name)

    try:
        (manifest,) = json.load(opened("index.json"))["manifests"]
        (layer,) = json.load(opened(_blob(manifest)))["layers"]
        found: IO[bytes] = opened(_blob(layer))
    except (LookupError, TypeError, ValueError, AttributeError):
        raise StockadeError("the OCI archive is not one image of one layer. Flatten it with `docker export`") from None
    return found
