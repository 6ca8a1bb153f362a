"""The user's kubeconfig. A workspace keeps the files, context, server and namespace that it was made with."""

import logging
import os
import tempfile
import weakref
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from stockade.system.spawn import in_memory
from stockade.util.errors import StockadeError
from stockade.util.paths import inside
from stockade.workspace import programs, store
from stockade.workspace.backends import SignedOut


def library() -> Any:
    try:
        import kubernetes
    except ImportError:
        remedy = "Install Stockade with its extra, as with `uv tool install '.[kubernetes]'` in a clone"
        raise StockadeError(f"the kubernetes backend needs the official client. {remedy}") from None
    if int(kubernetes.__version__.partition(".")[0]) < 35:  # it remembers temporary files that we have removed
        raise StockadeError(f"the Kubernetes client {kubernetes.__version__} is too old. Install 35 or later")
    return kubernetes


def _has_content(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


def _files(project: str, kept: list[str]) -> list[str]:
    named = filter(None, (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep))
    paths = [os.path.abspath(os.path.expanduser(path)) for path in named]
    found = [*filter(_has_content, kept)] or [*filter(_has_content, paths)]
    if not found:
        raise StockadeError(f"there is no kubeconfig at {', '.join(kept or paths)}. Sign in, or set KUBECONFIG")
    for path in found:
        if inside(path, project) or inside(os.path.realpath(path), project):
            danger = "where a commit of the guest's could make it run a program"
            raise StockadeError(f"the kubeconfig {path} is in the project, {danger}. Move it out")
    return found


def _unusable(files: list[str], error: Exception) -> StockadeError:
    cause = str(error).splitlines()[0] if str(error) else repr(error)  # a parser's further lines quote the file
    remedy = "See `kubectl config get-contexts`, and choose one with --context"
    return StockadeError(f"the kubeconfig {', '.join(files)} cannot be used: {cause}. {remedy}")


def pinned(project: str, settings: dict[str, Any]) -> dict[str, Any]:
    config, files = library().config.kube_config, _files(project, [])
    try:
        merger = config.KubeConfigMerger(os.pathsep.join(files))
        # kubectl takes the first file's, and the client would take the last's.
        names = settings["context"], *(merger.config_files[path].get("current-context") for path in files)
        loader = config.KubeConfigLoader(merger.config, next(filter(None, names), None))
        found = loader.current_context
        server = merger.config["clusters"].get_with_name(found["context"]["cluster"])["cluster"]["server"].rstrip("/")
        if "as" in (loader._user or {}):  # it would act as the user beneath, who has more rights
            raise ValueError("its user impersonates another, which the client cannot")
    except Exception as error:  # whatever its YAML parser, or a missing key, raises
        raise _unusable(files, error) from None
    namespace = settings["namespace"] or found["context"].get("namespace") or "default"
    return settings | {"kubeconfig": files, "context": found["name"], "server": server, "namespace": namespace}


def _keep_in_memory(configuration: Any) -> None:
    """Move the client's copy of the user's key into memory. Its file would stay unless the process ends tidily."""
    for name in "ssl_ca_cert", "cert_file", "key_file":
        if path := getattr(configuration, name):
            fd = in_memory(Path(path).read_bytes())
            weakref.finalize(configuration, os.close, fd)
            setattr(configuration, name, f"/proc/self/fd/{fd}")
    configuration.refresh_api_key_hook = None  # it would put those paths back; cluster.py renews a token instead


def client(project: str, settings: dict[str, Any]) -> Any:
    kubernetes, files, context = library(), _files(project, settings["kubeconfig"]), settings["context"]
    configuration, rest = kubernetes.client.Configuration(), kubernetes.client.rest
    configuration.retries = 2
    heard = BufferingHandler(1000)
    logging.root.addHandler(heard)  # it only logs that a credential plugin failed
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=store.root()) as copies:
            kubernetes.config.load_kube_config(os.pathsep.join(files), context, configuration, True, copies)
            _keep_in_memory(configuration)
        configuration.api_key = {name: key.strip() for name, key in configuration.api_key.items()}  # from a tokenFile
        if configuration.no_proxy and rest.should_bypass_proxies(configuration.host, configuration.no_proxy):
            configuration.proxy = None
        if str(configuration.proxy).startswith("socks"):
            raise ValueError("its proxy, or ALL_PROXY, is SOCKS, and the client's exec stream needs an HTTP one")
        made = kubernetes.client.ApiClient(configuration)
    except Exception as error:
        raise _unusable(files, error) from None
    finally:
        logging.root.removeHandler(heard)
    if configuration.host != (server := settings["server"]):
        remedy = "Point it back. If the cluster has only moved, change `server` in the workspace's workspace.json"
        raise StockadeError(f"the context {context} now leads to {configuration.host}, not {server}. {remedy}")
    for record in heard.buffer:
        if record.levelno >= logging.ERROR and record.module == "kube_config":
            # On a terminal the plugin has spoken for itself, and the client stumbles over having no words of it.
            words = record.getMessage()
            cause = "" if "NoneType" in words else f" ({programs.last_lines(words.encode())})"
            raise SignedOut(f"the context {context} gave no credentials{cause}. Sign in again")
    return made
