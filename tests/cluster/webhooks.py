"""Prints an operator's webhook configurations, pointed at a process beside the API server.

Usage: webhooks.py NAME PORT MANIFESTS CERTIFICATE
"""

import base64
import sys
from pathlib import Path

import yaml

# Upstream adds this by a kustomize patch. Without it, every pod in the cluster would pass through JobSet.
_JOBSET_PODS = {"matchExpressions": [{"key": "jobset.sigs.k8s.io/jobset-name", "operator": "Exists"}]}


def main(name, port, manifests, certificate):
    authority = base64.b64encode(Path(certificate).read_bytes()).decode()
    configurations = list(yaml.safe_load_all(Path(manifests).read_text()))
    for configuration in configurations:
        configuration["metadata"] = {"name": name}
        for webhook in configuration["webhooks"]:
            path = webhook["clientConfig"]["service"]["path"]
            webhook["clientConfig"] = {"url": f"https://127.0.0.1:{port}{path}", "caBundle": authority}
            webhook["timeoutSeconds"] = 30
            if webhook["rules"][0]["resources"] == ["pods"]:
                webhook["objectSelector"] = _JOBSET_PODS
    yaml.safe_dump_all(configurations, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
