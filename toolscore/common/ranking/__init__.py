"""Ranking texts for a query, by their words (BM25) and by their meaning (an embedding model)."""
