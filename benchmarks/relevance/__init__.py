"""How well memory and document search answer, and how often they admit that nothing fits."""
