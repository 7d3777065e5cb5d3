"""Where the API server is, and how to prove who we are. The only module that imports `kubernetes`."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError

_POD_CREDENTIALS = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Connection:
    server: str
    namespace: str = "default"
    authorization: Callable[[], str] = str
    """Asked before each request, as tokens expire during a long job."""
    tls: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for urllib3."""
    proxy: str = ""
    context: str = ""
    afresh: Callable[[], "Connection"] | None = None
    """Reads the kubeconfig and runs its plugin again, for credentials that expire without notice."""


def connect(context: str = "") -> Connection:
    """The named context; else, in a pod with no KUBECONFIG, its own cluster; else the current context."""
    named = context or os.environ.get("KUBECONFIG")
    if not named and os.environ.get("KUBERNETES_SERVICE_HOST") and (_POD_CREDENTIALS / "token").exists():
        return _from_pod()
    return _from_kubeconfig(os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config"), context)


def _from_pod() -> Connection:
    # Read here, as importing `kubernetes` for three files would cost each step a third of a second.
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return Connection(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        namespace=(_POD_CREDENTIALS / "namespace").read_text().strip(),
        authorization=lambda: f"Bearer {(_POD_CREDENTIALS / 'token').read_text().strip()}",
        tls={"ca_certs": str(_POD_CREDENTIALS / "ca.crt")},
    )


def _from_kubeconfig(paths: str, context: str) -> Connection:
    import yaml
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, kube_config

    settings = Configuration()
    try:
        merged = kube_config.KubeConfigMerger(paths).config
        if merged is None:
            raise ForestageError(
                f"there is no kubeconfig at {paths}. Set KUBECONFIG to the file that kubectl uses for your "
                "cluster. In a pod, mount the service account's token."
            )
        loader = kube_config.KubeConfigLoader(merged, active_context=context or None, config_base_path=None)
        loader.load_and_set(settings)
    except (yaml.YAMLError, UnicodeDecodeError):
        # The parser's message quotes the file, which holds credentials.
        raise ForestageError(f"the kubeconfig at {paths} is not YAML in UTF-8.") from None
    except (ConfigException, TypeError, AttributeError) as error:
        which = f"context {context!r}" if context else "the current context"
        raise ForestageError(
            f"cannot use {which} of the kubeconfig at {paths}: {error}. "
            "`kubectl config get-contexts` lists the contexts."
        ) from None

    chosen = loader.current_context["context"]
    cluster = merged["clusters"].get_with_name(chosen["cluster"])["cluster"]
    user = (
        merged["users"].get_with_name(chosen["user"], safe=True)
        if "users" in merged and "user" in chosen
        else None
    )
    plugin = user and user["user"].safe_get("exec")
    if plugin and not (settings.api_key or settings.cert_file):
        # The library only logs why, and would carry on as an anonymous user.
        raise ForestageError(
            f"{plugin.get('command')}, which the kubeconfig names, gave no credentials. "
            "Install it, or log in again."
        )
    refreshing = threading.Lock()

    def authorization() -> str:
        # Or every thread would run the plugin when the token is about to expire.
        with refreshing:
            return settings.get_api_key_with_prefix("authorization") or ""

    tls = {
        "ca_certs": settings.ssl_ca_cert,
        "cert_file": settings.cert_file,
        "key_file": settings.key_file,
        "server_hostname": settings.tls_server_name,
        "cert_reqs": None if settings.verify_ssl else "CERT_NONE",
    }
    return Connection(
        server=settings.host.rstrip("/"),
        namespace=chosen.get("namespace") or "default",
        authorization=authorization,
        tls={name: value for name, value in tls.items() if value},
        proxy=cluster.safe_get("proxy-url") or "",
        context=loader.current_context["name"],
        afresh=partial(_from_kubeconfig, paths, loader.current_context["name"]),
    )
