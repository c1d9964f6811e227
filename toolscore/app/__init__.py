"""The parts put together as a running gateway."""
