"""The report: what is failing, what callers get wrong, and what each tool costs."""
