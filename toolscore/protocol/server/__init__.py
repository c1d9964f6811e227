"""The edge that faces clients: their messages, of either era, become requests to a `Service`."""
