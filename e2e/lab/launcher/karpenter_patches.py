"""What Karpenter needs of AWS, and moto does otherwise."""

import time

from moto.sqs.models import SQSBackend

from patching import wrap


def wait_for_messages(environ):
    """Spends a long poll outside the lock that serves one request at a time."""
    if environ.get("HTTP_X_AMZ_TARGET") == "AmazonSQS.ReceiveMessage":
        time.sleep(10)


@wrap(SQSBackend)
def receive_message(original, backend, queue, count, wait, *args):
    return original(backend, queue, count, 0, *args)
