"""Serves a patched moto on a loopback port: serve.py PORT REGION BUCKET."""

import json
import logging
import sys
import threading

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import autoscaling_patches
import ec2_patches  # noqa: F401 (patches on import)
import snapshot

port, region, bucket = sys.argv[1:]
moto = DomainDispatcherApplication(create_backend_app)

# moto's models are not thread-safe, and both kops and terraform call in parallel.
lock = threading.Lock()


def application(environ, start_response):
    with lock:
        if environ["PATH_INFO"] == "/_lab/snapshot":
            body = json.dumps(snapshot.take(region, bucket)).encode()
            start_response("200 OK", [("Content-Length", str(len(body)))])
            return [body]
        try:
            return moto(environ, start_response)
        finally:
            autoscaling_patches.resize_warm_pools(region)


logging.getLogger("werkzeug").setLevel(logging.WARNING)
make_server("127.0.0.1", int(port), application, threaded=True).serve_forever()
