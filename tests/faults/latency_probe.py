"""Repeats one request, and prints the maximum latency when standard input is closed.

It runs in a separate process, so that CPU use in the test process does not affect the result.
"""

import select
import socket
import sys
import time
from http.client import HTTPResponse

request, *descriptors = sys.argv[1:]
client_sockets = [socket.socket(fileno=int(descriptor)) for descriptor in descriptors]


def measure_latency(client_socket):
    start_time = time.monotonic()
    client_socket.settimeout(60)
    client_socket.sendall(request.encode())
    with HTTPResponse(client_socket) as response:
        response.begin()
        assert response.status == 200 and b'"label":"spam"' in response.read()
    return time.monotonic() - start_time


for client_socket in client_sockets:
    measure_latency(client_socket)  # Loads the model.
print("ready", flush=True)
latencies = [0]
while not select.select([sys.stdin], [], [], 0.02)[0]:
    latencies += map(measure_latency, client_sockets)
print(max(latencies))
