"""The one client of a gateway, and finding a gateway that is running.

`GatewayClient` speaks HTTP to a gateway on this machine or elsewhere. With an `InProcessTransport` it speaks the same
HTTP, without a socket, to a gateway in this process.
"""
