"""A seeded campaign of faults. The seed fixes the calls and the faults' order; their timing is the machine's."""
