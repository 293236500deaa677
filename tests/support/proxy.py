"""Traefik, from conda-forge, as a TLS proxy on loopback."""

import json
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import httpx
import trustme

from batonpass.stack.programs import install
from batonpass.stack.service import free_port
from tests.support.processes import wait_for

VERSION = "3.7.1"


@asynccontextmanager
async def tls_proxy(folder, upstream):
    """Yields its address, and an SSL context that trusts it."""
    authority, trust, port, pem = trustme.CA(), ssl.create_default_context(), free_port(), str(folder / "tls.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.configure_trust(trust)
    routing = {
        "tls": {"stores": {"default": {"defaultCertificate": {"certFile": pem, "keyFile": pem}}}},
        "http": {
            "routers": {"console": {"rule": "PathPrefix(`/`)", "service": "console", "tls": {}}},
            "services": {"console": {"loadBalancer": {"servers": [{"url": f"http://127.0.0.1:{upstream}"}]}}},
        },
    }
    (folder / "routing.yml").write_text(json.dumps(routing))
    options = [f"--entrypoints.tls.address=127.0.0.1:{port}", f"--providers.file.filename={folder}/routing.yml"]
    options += ["--global.checknewversion=false", "--global.sendanonymoususage=false"]
    url = f"https://127.0.0.1:{port}"

    def is_routing():
        with suppress(httpx.TransportError):
            return httpx.get(url, verify=trust).status_code != 404

    with subprocess.Popen([await install("traefik", VERSION) / "traefik", *options]) as proxy:
        try:
            wait_for(is_routing, what="traefik")
            yield url, trust
        finally:
            proxy.kill()
