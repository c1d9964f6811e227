"""The Docker back end, the image that it runs, and containers as processes."""
