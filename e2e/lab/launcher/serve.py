"""Serves a patched moto on a loopback port: serve.py PORT REGION BUCKET kind|strict."""

import contextlib
import json
import logging
import sys
import threading
from urllib.parse import parse_qsl

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import autoscaling_patches
import capacity  # wraps what autoscaling_patches replaced, so it comes second
import ec2_patches  # noqa: F401 (patches on import)
import elb_patches  # noqa: F401
import fit  # noqa: F401
import karpenter_patches
import launch  # noqa: F401
import snapshot
import tags
import targets
import zones

port, region, bucket, kind = sys.argv[1:]
if kind == "strict":
    import delays

moto = DomainDispatcherApplication(create_backend_app)

# moto's models are not thread-safe, and both kops and terraform call in parallel.
lock = threading.Lock()
# kops sends dozens of requests at once. On a busy machine a lease's renewal must not wait behind them all.
queue = threading.Lock()


def application(environ, start_response):
    karpenter_patches.wait_for_messages(environ)
    query = dict(parse_qsl(environ["QUERY_STRING"]))
    urgent = environ["PATH_INFO"] == "/_lab/snapshot" or "/s3/aws4_request" in environ.get("HTTP_AUTHORIZATION", "")
    with contextlib.nullcontext() if urgent else queue, lock:
        tags.catch_up()
        if kind == "strict":
            delays.finish_terminations(region)
        if environ["PATH_INFO"] == "/_lab/snapshot":
            targets.set_serving(query.get("serving", "").split())
            capacity.launch_again(region)
            zones.rebalance(region)
            body = json.dumps(snapshot.take(region, bucket)).encode()
            start_response("200 OK", [("Content-Length", str(len(body)))])
            return [body]
        if environ["PATH_INFO"] == "/_lab/capacity":
            found = capacity.set_capacity(region, query.get("group"), query.get("available") == "true")
            start_response("200 OK" if found else "404 No Such Group", [("Content-Length", "0")])
            return []
        try:
            return moto(environ, start_response)
        finally:
            autoscaling_patches.resize_warm_pools(region)


logging.getLogger("werkzeug").setLevel(logging.WARNING)
make_server("127.0.0.1", int(port), application, threaded=True).serve_forever()
