"""A gRPC server with the health service: grpc_server.py ADDRESS STATUS_FILE [CERTIFICATE]

The file has JSON from a service's name to its number in ServingStatus. With null there is no health service.
"""
import concurrent.futures
import json
import pathlib
import sys

import grpc
from google.protobuf import wrappers_pb2

address, statuses = sys.argv[1], pathlib.Path(sys.argv[2])


def check(request, context):
    """On the wire, HealthCheckRequest and HealthCheckResponse are these two wrappers."""
    status = json.loads(statuses.read_text()).get(request.value)
    if status is None:
        context.abort(grpc.StatusCode.NOT_FOUND, "")
    if isinstance(status, str):
        context.abort(grpc.StatusCode.UNAVAILABLE, status)
    return wrappers_pb2.Int32Value(value=status)


class Health(grpc.GenericRpcHandler):
    def service(self, call):
        if call.method == "/grpc.health.v1.Health/Check" and json.loads(statuses.read_text()) is not None:
            return grpc.unary_unary_rpc_method_handler(
                check, wrappers_pb2.StringValue.FromString, wrappers_pb2.Int32Value.SerializeToString
            )


server = grpc.server(concurrent.futures.ThreadPoolExecutor(4), [Health()])
if sys.argv[3:]:
    pem = pathlib.Path(sys.argv[3]).read_bytes()
    server.add_secure_port(address, grpc.ssl_server_credentials([(pem, pem)]))
else:
    server.add_insecure_port(address)
server.start()
server.wait_for_termination()
