"""Finding tools by a query, or by their similarity to another tool."""
